"""Train nnU-Net's 2d model, or predict with it. `benchmarks.race` runs this in the peer's Python.

with_nnunet.py train WORK CPU_SECONDS
with_nnunet.py predict WORK INPUT OUT
"""

import json
import os
import shutil
import sys
from pathlib import Path

DATASET = "Dataset001_Study"
# The default plan would take about 30 steps in half an hour of one core. Its docs allow both
# changes: half the resolution, and a smaller batch. 999 is its spacing between 2D images.
SPACING_IN_PIXELS, BATCH_SIZE = [999, 2, 2], 2


def use_folders(work):
    os.environ.update(
        nnUNet_raw=str(work / "data"),
        nnUNet_preprocessed=str(work / "preprocessed"),
        nnUNet_results=str(work / "trained"),
        nnUNet_n_proc_DA="1",
        nnUNet_def_n_proc="1",
        nnUNet_wandb_enabled="0",
    )


def cpu_seconds():
    return sum(os.times()[:4])


def prepare(work):
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api

    api.extract_fingerprints([1], num_processes=1, verbose=False)
    api.plan_experiments([1], overwrite_target_spacing=SPACING_IN_PIXELS)
    folder = work / "preprocessed" / DATASET
    plans = json.loads((folder / "nnUNetPlans.json").read_text())
    plans["configurations"]["2d"]["batch_size"] = BATCH_SIZE
    (folder / "nnUNetPlans.json").write_text(json.dumps(plans))
    shutil.copy(work / "data" / "splits.json", folder / "splits_final.json")
    api.preprocess([1], configurations=["2d"], num_processes=[1])


def train(work, seconds):
    use_folders(work)
    prepare(work)
    os.environ.update(nnUNet_n_proc_DA="0")  # augment in this process; planning refuses a 0
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(DATASET, "2d", 0, device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.on_train_epoch_start()
    # Its own steps and schedule, by the clock. It predicts with its last weights, so validation
    # during training would only cost it time.
    start, steps = cpu_seconds(), 0
    while (done := (cpu_seconds() - start) / max(float(seconds) - start, 1)) < 1:
        trainer.lr_scheduler.step(done * trainer.num_epochs)
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        print(f"Step {steps}, {cpu_seconds():.0f} CPU s: loss {loss:.3f}", flush=True)
    trainer.on_train_end()


def predict(work, images, out, mode="result"):
    """Write a mask for each image. By default nnU-Net averages four mirrored passes."""
    use_folders(work)
    import torch
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(
        use_mirroring=mode != "unmirrored",
        perform_everything_on_device=False,
        device=torch.device("cpu"),
        allow_tqdm=False,
    )
    model = work / "trained" / DATASET / "nnUNetTrainer__nnUNetPlans__2d"
    predictor.initialize_from_trained_model_folder(str(model), use_folds=[0])
    Path(out).mkdir(exist_ok=True)
    # On one core, the default's worker processes would only add their start-up.
    predictor.predict_from_files_sequential(images, out)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
