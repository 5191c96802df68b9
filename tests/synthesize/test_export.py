import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import array, head, save
from standalone import exported

import wardround


@pytest.mark.parametrize("recipe", ["head_run", "pix2pix_run"])
def test_the_example_gives_predicts_volume(request, tmp_path, recipe):
    run, cbct = request.getfixturevalue(recipe), head(3, (21, 63, 63))[0]
    mask = sitk.BinaryDilate(cbct > -500, (1, 1, 1))
    cbct += 400 * sitk.Cast(cbct < -850, cbct.GetPixelID())  # haze, which the default removes
    cbct[:2, :, :] = -1024
    case = save(tmp_path / "case", cbct=cbct, mask=mask)
    wardround.predict(run.model, case, tmp_path / "out", precision="fp32")
    theirs = exported(run, tmp_path / "onnx")["synthesize"](cbct, mask)
    assert np.abs(array(theirs) - array(tmp_path / "out/case/sct.mha")).max() <= 2
