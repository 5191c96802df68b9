"""When a CT series counts as whole."""

import random
import time

import pytest
from dicom_network import associate, ct_slices, image, node_at, send, wait_for
from hypothesis import given
from hypothesis import strategies as st

from wardround.imaging.volumes.series import is_cone_beam
from wardround.imaging.volumes.slice_headers import headers_of
from wardround.node import answering, limits
from wardround.node.scans import Wanted, read_scan
from wardround.node.wholeness import Arrival, SliceFacts, facts_of, judge


def arrived(numbers, step=2.5, start=0, seconds=0.1, **facts):
    slices = [SliceFacts(start + step * (n - 1), n, **facts) for n in numbers]
    return [Arrival(one, seconds * n, n, n) for n, one in enumerate(slices, 1)]


def objection(arrivals, broken_at=0, usual_count=0):
    return judge(arrivals, broken_at, usual_count, 12).objection


def twice(arrivals):
    return [one._replace(last=one.last + 1000) for one in arrivals]


@given(st.sets(st.integers(1, 9), min_size=1), st.sampled_from([2.5, -3]))
def test_only_a_gapless_start_of_a_series_can_pass_for_it(numbers, step):
    is_start = len(numbers) > 1 and max(numbers) == len(numbers)
    assert bool(objection(arrived(numbers, step))) != is_start
    assert bool(objection(arrived(numbers, step, in_series=9))) == (len(numbers) < 9)


def test_positions_show_a_gap_that_the_numbers_hide():
    def at(*positions, numbered=True):
        return [
            Arrival(SliceFacts(z, n if numbered else None), 0, n, n)
            for n, z in enumerate(positions)
        ]

    assert "missing" in objection(twice(at(0, 2, 4, 8, 10)))
    assert "one place" in objection(at(0, 0, 2, 2))
    assert not objection(at(0, 2, 4, 8, 12, 16))  # two thicknesses
    assert "missing" in objection(at(0, 2, 4, 8, 12, 16, numbered=False))
    assert not objection(at(0, 2.1, 4, 6, numbered=False))
    # The node agrees with the reader of volumes on rounded positions, and on blocks that meet.
    assert "one place" in objection(at(0, 0.005, 2, 2.005))
    assert not objection(at(0, 2, 4, 7.1, 9.1, 11.1))


def test_a_declared_count_decides():
    whole = arrived(range(5, 15), in_acquisition=10)
    assert judge(whole, broken_at=99, usual_count=20, quiet_seconds=12).quiet_seconds == 1
    assert "9 of the 10" in objection(twice(whole[:-1]))
    assert judge(arrived(range(1, 9), in_acquisition=1), 0, 0, 12).quiet_seconds == 12


def test_a_broken_transfer_is_mended_by_more_slices_or_by_all_again():
    part = arrived(range(1, 11))
    assert "broke off" in objection(part, broken_at=11)
    assert "broke off" in objection([*twice(part[:3]), *part[3:]], broken_at=11)
    assert "broke off" in objection(twice(part), broken_at=2000)
    assert not objection(twice(part), broken_at=11)
    assert not objection(arrived(range(1, 15)), broken_at=11)
    assert not objection(part, broken_at=11, usual_count=10)


def test_a_scanner_that_centres_its_volume_shows_a_missing_end():
    scanner = {
        "Manufacturer": "Varian Medical Systems",
        "ManufacturerModelName": "OBI Cone-beam CT",
    }
    assert facts_of(ct_slices(1, **scanner)[0]).centre == 0
    assert facts_of(ct_slices(1, IsocenterPosition=[1, 2, 30])[0]).centre == 30
    for sign in (1, -1):
        whole = arrived(range(1, 65), 2.5 * sign, -79.2 * sign, centre=0)
        assert not objection(whole) and not objection(whole, broken_at=99)
        assert "gives more" in objection(whole[:32]) and "gives more" in objection(whole[:62])
    assert not objection(arrived(range(1, 30), centre=0))  # which never was centred


@pytest.mark.parametrize(
    ("tags", "is_cone_beam_scan"),
    [
        ({}, False),
        ({"ManufacturerModelName": "On-Board Imager"}, True),
        ({"ProtocolName": "Pelvis CBCT"}, True),
    ],
)
def test_the_node_knows_a_cone_beam_scan_by_the_readers_names(tmp_path, tags, is_cone_beam_scan):
    (one,) = ct_slices(1, SeriesDescription="For replanning", PixelSpacing=[1, 1], **tags)
    one.save_as(file := tmp_path / "slice.dcm", enforce_file_format=True)
    assert is_cone_beam(headers_of(file)) == is_cone_beam_scan
    assert bool(read_scan(file, Wanted(True, ())).unwanted) != is_cone_beam_scan


def test_a_second_transfer_settles_what_is_only_unusual():
    assert "start at 29" in objection(late := arrived(range(29, 41)))
    assert "gives more" in objection(short := arrived(range(1, 9)), usual_count=10)
    assert not objection(twice(late)) and not objection(twice(short), usual_count=10)


def test_a_slow_sender_gets_more_time():
    assert judge(arrived(range(1, 5), seconds=20), 0, 0, 12).quiet_seconds == 60


@pytest.fixture
def ct_node(tmp_path, archive, monkeypatch):
    monkeypatch.setattr(answering, "_TICK_SECONDS", 0.03)
    return lambda quiet_seconds=0, **more: node_at(
        tmp_path, "synthesize", destination=archive.destination, quiet_seconds=quiet_seconds, **more
    )


def test_slices_come_in_any_order_and_over_any_associations(ct_node, archive):
    slices = ct_slices(8)
    random.Random(0).shuffle(rest := slices[1:])
    with ct_node() as node:
        for one in rest:
            send(node.port, [one])
        node.wait_for("start at 2")
    with ct_node() as node:
        assert not archive.received
        send(node.port, slices[:1])
        node.wait_until_idle()
        send(node.port, slices)
        node.wait_until_idle()
    assert archive.numbers() == list(range(1, 9))


def test_slices_that_an_anonymiser_gave_one_uid_are_still_a_series(ct_node):
    with ct_node() as node:
        send(node.port, ct_slices(4, SOPInstanceUID="2.25.7777777.1"))
        node.wait_until_idle()
    assert len(list(node.out.glob("results/*/*.dcm"))) == 4


def test_a_part_waits_while_its_association_is_open_or_after_it_broke(ct_node, archive):
    slices = ct_slices(6)
    with ct_node() as node:
        association = associate(node.port)
        for one in slices[:2]:
            association.send_c_store(one)
        time.sleep(0.3)
    with ct_node() as node:
        node.wait_for("broke off")
        send(node.port, slices[2:4], abort=True)
        time.sleep(0.3)
        unplaced = image(6, slices[4].SOPClassUID)
        assert send(node.port, [slices[4], unplaced]) == [0, 0xA900]
        time.sleep(0.3)
        assert not archive.received
        send(node.port, slices[5:])
        node.wait_until_idle()
    assert archive.numbers() == list(range(1, 7))


def test_a_draft_is_dropped_if_a_slice_comes_in_the_quiet_time(ct_node, archive):
    slices = ct_slices(6)
    with ct_node(quiet_seconds=600) as node:
        send(node.port, slices[:3])
        wait_for(lambda: list(node.out.glob(".unfinished/*/*.dcm")))
        slices[-1].NumberOfSeriesRelatedInstances = 6
        send(node.port, slices[3:])
        node.wait_until_idle()
    assert archive.numbers() == list(range(1, 7)) and not list(node.out.glob(".unfinished/*"))


def test_late_slices_give_a_new_result_of_the_whole(ct_node, archive):
    slices = ct_slices(6)
    with ct_node() as node:
        send(node.port, slices[:3])
        node.wait_until_idle()
        send(node.port, slices[3:5])
        node.wait_for("remove it from the archive")
        node.wait_for("version-2 is sent")
    assert archive.numbers() == [1, 1, 2, 2, 3, 3, 4, 5]
    with ct_node(keep_days=0) as node:
        wait_for(lambda: not list(node.out.glob("received/*")))
        send(node.port, slices[5:])
        node.wait_for("earlier ones are deleted")
        send(node.port, slices)
        node.wait_for("version-3 is sent")
    assert len(archive.received) == 3 + 5 + 6


def test_an_unsent_result_of_a_part_is_withdrawn(ct_node, archive):
    slices = ct_slices(4)
    archive.stop()
    with ct_node() as node:
        send(node.port, slices[:2])
        node.wait_for("cannot be sent")
        send(node.port, slices[2:])
    archive.start()
    with ct_node(keep_days=0) as node:
        node.wait_for("version-2 is sent")
        wait_for(lambda: not list(node.out.glob("results/*")))
    assert archive.numbers() == [1, 2, 3, 4]


def test_a_series_is_held_to_the_scanners_usual_count_and_given_up_at_last(ct_node, monkeypatch):
    with ct_node(keep_days=0) as node:
        for series, count in enumerate((4, 4, 3)):
            node.wait_until_idle()
            send(node.port, ct_slices(count, SeriesInstanceUID=f"2.25.{series}", Manufacturer="A"))
        node.wait_for("3 slices, and this scanner gives more")
        monkeypatch.setattr(limits, "INCOMPLETE_DAYS", 0)
        node.wait_for("has no result: it never became whole")
        wait_for(lambda: not list(node.out.glob("received/*")))
