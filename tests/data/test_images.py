import awkward as ak
import numpy as np
import pytest
import uproot

from hepmva.data.structure_definitions import ImageDefinition
from hepmva.data.structure_reader import StructureBuffer
from hepmva.io import Location, open_source
from hepmva.utils.errors import InputError
from tests.data.reading import generate_particles, read_image, to_dense_pixels

PIXELS = np.random.default_rng(0).integers(-1, 3, (7, 3, 4)).astype(np.float32)


def make_axis(expr, bins, low, high):
    return {"expr": expr, "bins": bins, "range": [low, high]}


@pytest.mark.parametrize("seed", range(12))
def test_binning_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    events, bins = generate_particles(seed, max_count=40), rng.integers(1, 9, 2).tolist()
    passes = rng.random(60) < [1, 0.4][seed % 2]
    keys = {"x": make_axis("eta", bins[0], -1, 1), "y": make_axis("phi + shift", bins[1], -0.5, 2.5), "cut": "pt != 2"}
    images = read_image(events, keys | {"weight": ["eta * pt", "1"]}, passes=passes)
    for pixels, left_out, entry in zip(to_dense_pixels(images), images.left_out, np.flatnonzero(passes), strict=True):
        pt, eta, phi = (events[name][entry].to_numpy() for name in ("pt", "eta", "phi"))
        is_selected = (pt != 2) & ~np.isnan(pt)
        x, y, weight = (
            eta[is_selected],
            (phi + events["shift"][entry])[is_selected],
            np.nan_to_num(eta * pt)[is_selected],
        )

        def make_histogram(weights, x=x, y=y):
            return np.histogram2d(x, y, bins, [(-1, 1), (-0.5, 2.5)], weights=weights)[0]

        np.testing.assert_array_equal(pixels, np.dstack([make_histogram(weight), make_histogram(None)]))
        assert left_out == np.abs(weight).sum() - make_histogram(np.abs(weight)).sum()


@pytest.mark.parametrize(("bins", "low", "high"), [(24, -0.8, 0.8), (7, 0.1, 0.7), (1000, -np.pi, np.pi)])
def test_values_at_bin_edges_match_numpy(bins, low, high):
    edges = np.linspace(low, high, bins + 1)
    x = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    images = read_image({"x": ak.Array([x])}, {"x": make_axis("x", bins, low, high), "y": make_axis("0", 1, 0, 1)})
    np.testing.assert_array_equal(
        to_dense_pixels(images).ravel(), np.histogram2d(x, 0 * x, (bins, 1), [(low, high), (0, 1)])[0].ravel()
    )
    assert images.names == ("count",)


def test_out_of_range_objects_are_dropped_and_sums_saturate():
    keys = {"x": make_axis("x", 1, 0, 1), "y": make_axis("x", 1, 0, 1), "weight": "1e300"}
    assert not to_dense_pixels(read_image({"x": ak.Array([[5.0], []])}, keys)).any()
    assert to_dense_pixels(read_image({"x": ak.Array([[0.5]])}, keys)).item() == np.finfo(np.float32).max


def test_each_jet_has_its_own_image():
    events = {"Jet_pt": ak.Array([[1, 2]]), "u": ak.Array([[0.5, 1.5, 1.5]]), "jet": ak.Array([[1, 0, 0]])}
    keys = {"x": make_axis("u", 2, 0, 2), "y": make_axis("0", 1, 0, 1), "parent": "jet"}
    assert to_dense_pixels(read_image(events, keys, per_object="Jet")).reshape(2, 2).tolist() == [[0, 2], [1, 0]]
    stored = events | {"Jet_pixels": ak.Array([PIXELS[:2]])}
    np.testing.assert_array_equal(
        to_dense_pixels(read_image(stored, "Jet_pixels", per_object="Jet"))[..., 0], PIXELS[:2]
    )


@pytest.mark.parametrize(
    ("column", "shape"),
    [
        (PIXELS, None),
        (PIXELS, [3, 4]),
        (np.asfortranarray(PIXELS), None),
        (PIXELS.astype(np.int8), None),
        (PIXELS.tolist(), None),
        (PIXELS.reshape(7, 12), [3, 4]),
        (PIXELS.reshape(7, 12).tolist(), [3, 4]),
    ],
)
@pytest.mark.parametrize("passes", [np.ones(7, bool), np.arange(7) % 2 == 1])
def test_stored_pixels_are_read_from_memory(column, shape, passes):
    images = read_image({"p": column}, {"branch": "p", "shape": shape}, passes=passes)
    np.testing.assert_array_equal(to_dense_pixels(images)[..., 0], PIXELS[passes])
    assert len(images.values) == np.count_nonzero(PIXELS[passes])


@pytest.mark.parametrize("name", ["p.root", "p.parquet"])
@pytest.mark.parametrize(("branch", "shape"), [("square", None), ("flat", [3, 4]), ("vector", [3, 4])])
def test_stored_pixels_are_read_from_files(tmp_path, name, branch, shape):
    columns = {"square": PIXELS, "flat": PIXELS.reshape(7, 12), "vector": ak.from_regular(PIXELS.reshape(7, 12))}
    if name == "p.root":
        with uproot.recreate(tmp_path / name) as file:
            types = {"square": ("f4", (3, 4)), "flat": ("f4", (12,)), "vector": "var * float32"}
            file.mktree("Events", types).extend(columns)
    else:
        pytest.importorskip("pyarrow")
        ak.to_parquet(ak.Array(columns), tmp_path / name)
    with open_source(Location(str(tmp_path / name), None)) as source:
        images = read_image(None, {"branch": branch, "shape": shape}, source=source)
    np.testing.assert_array_equal(to_dense_pixels(images)[..., 0], PIXELS)


def test_channels_are_sliced_from_one_array():
    channels = np.stack([PIXELS, PIXELS[::-1]], axis=-1)
    np.testing.assert_array_equal(to_dense_pixels(read_image({"p": channels}, ["p[][][0]", "p[][][1]"])), channels)
    np.testing.assert_array_equal(
        to_dense_pixels(read_image({"p": np.moveaxis(channels, -1, 1)}, ["p[0]", "p[1]"])), channels
    )


def test_missing_cut_and_absent_pixels_are_zero():
    events = {"p": ak.Array([[], [1.0, np.nan, -9.0, 7.0], None]), "scale": np.array([1.0, 2.0, 3.0])}
    keys = {"branch": {"expr": "p * scale", "missing": -9}, "shape": [2, 2], "cut": "p < 5"}
    assert to_dense_pixels(read_image(events, keys)).reshape(3, 4).tolist() == [[0] * 4, [2, 0, 0, 0], [0] * 4]


@pytest.mark.parametrize(
    ("column", "shape", "message"),
    [
        (np.ones((2, 16)), None, r"Add 'shape: \[4, 4\]'"),
        (PIXELS, [4, 3], "entry 0 has 12 pixels in 3 rows, which is not 4 x 3"),
        ([[1, 2, 3, 4], [1, 2, 3]], [2, 2], "entry 1 has 3 pixels"),
        ([[[1, 2], [3, 4]], [[1], [2, 3, 4]]], None, "entry 1 has 4 pixels in 2 rows"),
        (np.ones((1, 2, 2, 2)), None, "3 dimensions"),
        (np.ones((1, 1, 2000)), None, "the limit is 1,024"),
        (np.ones(3), [1, 1], "none gives a list"),
    ],
)
def test_invalid_pixel_arrays_are_rejected(column, shape, message):
    with pytest.raises(InputError, match=message):
        read_image({"p": column}, {"branch": "p", "shape": shape})


def test_chunks_must_have_equal_image_shapes():
    buffer = StructureBuffer(ImageDefinition.model_validate("p"))
    for column in ([[], []], PIXELS, PIXELS[:0], [[]]):
        buffer.append(read_image({"p": ak.Array(column)}, "p"))
    np.testing.assert_array_equal(to_dense_pixels(buffer.structure)[..., 0], np.pad(PIXELS, [(2, 1), (0, 0), (0, 0)]))
    with pytest.raises(InputError, match="3 x 4 pixels, and others 4 x 3"):
        buffer.append(read_image({"p": PIXELS.reshape(7, 4, 3)}, "p"))
