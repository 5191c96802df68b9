from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from scan_files import frames_of, noise, write_dicom, write_video

from wardround import InputError
from wardround.imaging.dicom import reading as dicom
from wardround.imaging.formats import recording
from wardround.imaging.frames import FrameReader

GREYS = [0, 40, 90, 160, 220, 255]
CLIP = [np.full((32, 48), grey, np.uint8) for grey in GREYS]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.MOV", "mpeg4"), ("é: 1.avi", "mjpeg")]
)
def test_a_video_keeps_its_order_and_its_full_range(tmp_path, name, codec):
    frames = frames_of(write_video(tmp_path / name, CLIP, codec))
    np.testing.assert_allclose(frames, CLIP, atol=3)


def test_a_video_is_turned_as_a_player_turns_it(tmp_path):
    frame = np.zeros((32, 48), np.uint8)
    frame[:16, :16] = 255
    (found,) = frames_of(write_video(tmp_path / "a.mp4", [frame], rotation=90))
    np.testing.assert_allclose(found, np.rot90(frame), atol=8)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
@pytest.mark.parametrize("share", [0, 0.5, 0.8])
def test_a_video_that_is_cut_short_is_named(tmp_path, name, share):
    path = write_video(tmp_path / name, [noise(seed, (64, 64)) for seed in range(12)])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match="cannot be decoded"):
        frames_of(path)


def test_a_playlist_in_disguise_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", CLIP)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not an MP4"):
        frames_of(tmp_path / "a.mp4")


def test_too_many_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="limit of 5 frames"):
        FrameReader().read(write_video(tmp_path / "a.mp4", CLIP))


def test_the_pages_of_a_tiff_are_frames(tmp_path):
    first, *rest = map(Image.fromarray, CLIP)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(frames_of(tmp_path / "a.tif"), CLIP)
    first.save(tmp_path / "a.tif", save_all=True, append_images=[first.resize((4, 4))])
    with pytest.raises(InputError, match="different sizes"):
        frames_of(tmp_path / "a.tif")


def test_frames_asked_for_in_order_are_decoded_once(tmp_path, monkeypatch):
    path, reader = write_dicom(tmp_path / "a.dcm", np.stack(CLIP)), FrameReader()
    monkeypatch.setattr(dicom, "GreyFrames", decoded := Mock(wraps=dicom.GreyFrames))
    assert [reader.read(path, frame).getpixel((0, 0)) for frame in (0, 1, 4)] == [0, 40, 220]
    assert decoded.call_count == 1
    assert reader.read(path, 2).getpixel((0, 0)) == 90
