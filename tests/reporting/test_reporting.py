import base64
import os
import re
import stat
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gpuclust
from gpuclust import reporting
from gpuclust.reporting.style import GRAY, assign_colors
from tests.support.tables import make_categories, make_two_blobs


@pytest.fixture
def ax():
    return Figure().subplots()


def test_two_columns_keep_their_names_and_units(ax):
    X = make_two_blobs()[0] * (1, 1000)
    table = {"height": X[:, 0], "pay": X[:, 1]}
    assert reporting.plot_clusters(table, gpuclust.TableClustering().fit(table), ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("height", "pay")
    assert_allclose(np.sort(ax.collections[0].get_offsets(), axis=0), np.sort(X, axis=0))
    assert [text.get_text() for text in ax.texts] == ["0", "1"]


def test_noise_is_drawn_and_an_outlier_does_not_set_the_limits(ax):
    X, labels = make_two_blobs()
    labels[:10], X[0] = -1, 1e12
    reporting.plot_clusters(X, labels, ax=ax)
    assert [to_hex(color) for color in ax.collections[0].get_facecolors()].count(GRAY) == 9
    assert ax.get_xlim()[1] < 20
    assert "1 off the plot" in ax.get_title("left")


def test_projection_separates_high_dimensional_clusters(ax):
    labels = np.arange(300) % 2
    X = np.random.default_rng(0).normal(size=(300, 30))
    X[:, 17] += 20 * labels
    reporting.plot_clusters(X, labels, ax=ax)
    assert abs(ax.texts[0].get_position()[0] - ax.texts[1].get_position()[0]) > 18


def test_many_rows_are_drawn_by_density(ax):
    reporting.plot_clusters(*make_two_blobs(50_000), ax=ax)
    assert not ax.collections
    image = ax.images[0].get_array()
    n_lines, n_columns = image.shape[:2]
    assert to_hex(image[n_lines // 4, n_columns // 4][:3].tolist()) == "#1f77b4"
    assert image[n_lines // 2, n_columns // 2, 3] == 0


def test_adjacent_clusters_have_different_colors():
    grid = np.random.default_rng(0).permutation(np.argwhere(np.ones((10, 10))))
    colors = assign_colors(grid.astype(float))[:-1]
    are_neighbors = np.abs(grid[:, None] - grid).max(axis=2) == 1
    assert not ((colors[:, None] == colors).all(axis=2) & are_neighbors).any()


def test_peaks_decision_graph_marks_the_centers(ax):
    model = gpuclust.GridDensityPeaks().fit(make_two_blobs()[0])
    reporting.plot_decision_graph(model, ax=ax)
    all_points, centers = (collection.get_offsets() for collection in ax.collections)
    assert len(all_points) == 200
    assert_allclose(centers, np.column_stack([model.log_rho_, model.delta_])[model.centers_])


def test_categorical_plots_match_the_model(ax):
    X = np.column_stack(list(make_categories()[0].values()))
    model = gpuclust.AutoKModes().fit(X)
    reporting.plot_decision_graph(model, ax=ax)
    assert_allclose(ax.collections[1].get_offsets()[:, 0], model.decision_graph_["density"][:3])
    curve = reporting.plot_scores(model, ax=Figure().subplots()).lines[0].get_xydata()
    assert curve[curve[:, 1].argmax(), 0] == 3
    assert len(reporting.plot_clusters(X, model, ax=Figure().subplots()).texts) == 3


def test_merge_tree_shows_the_last_merges(ax):
    model = gpuclust.NaturalClustering().fit(make_two_blobs(5000)[0])
    lines = reporting.plot_merge_tree(model, ax=ax).collections[0].get_segments()
    assert_allclose(np.unique([line[-1, 1] for line in lines]), np.unique(model.linkage_[-59:, 2]))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0", "1"]
    with pytest.raises(ValueError, match="has a decision graph"):
        reporting.plot_decision_graph(model, ax=ax)


def test_each_candidate_gets_a_bar(ax):
    X, true_labels = make_two_blobs()
    selection = gpuclust.select_clustering(
        X, {"true": true_labels, "halves": np.arange(200) // 100}
    )
    reporting.plot_scores(selection, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == list(selection.scores.values())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
def test_report_is_self_contained_and_escapes_user_text(tmp_path, method):
    X, true_labels = make_two_blobs()
    name, level = r"<b id=x>cost $\frac$ 分数", "</td><script>alert(1)</script>{{ 7 * 7 }}"
    table = {name: X[:, 0], "y": X[:, 1], "kind": np.where(true_labels, level, "a&b")}
    table |= {"ailment": ["private"] * len(X), "y\x01": table.pop("y")}
    model = gpuclust.TableClustering(2, method=method, roles={"ailment": "ignore"}).fit(table)
    reporting.write_report(tmp_path / "r.html", model, table)
    page = Page(tmp_path / "r.html")
    assert name in page.text and level in page.text and "Cluster 1" in page.text
    assert "private" not in page.text
    assert not page.tags & {"script", "link", "iframe"}
    assert not re.search(r"https?:|url\(|<b id", (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert len(page.urls) >= 2
    images = [base64.b64decode(a.removeprefix("data:image/svg+xml;base64,")) for a in page.urls]
    texts = ["".join(ElementTree.fromstring(image).itertext()) for image in images]
    assert (name in texts[0]) == (method in ("natural", "peaks"))


@pytest.mark.parametrize("method", ["natural", "peaks", "modes", "mixture"])
@pytest.mark.parametrize("table", [{"x": [1.5]}, {"x": [1.5, 2.5, None], "w\x01": ["a", "a", "b"]}])
def test_report_supports_tiny_tables(tmp_path, table, method):
    model = gpuclust.TableClustering(method=method).fit(table)
    reporting.write_report(tmp_path / "r.html", model, table, model.assess(table))
    assert "Cluster 0" in Page(tmp_path / "r.html").text


def test_the_page_shows_cells_only_of_the_columns_in_show(tmp_path, students):
    model = gpuclust.TableClustering().fit(students)
    rows = list(model.explain().clusters[0].typical_rows)
    name = students["name"][rows[0]].as_py()
    reporting.write_report(tmp_path / "r.html", model, students)
    text = Page(tmp_path / "r.html").text
    assert f"Typical rows: {', '.join(str(row + 1) for row in rows)}" in text and name not in text
    reporting.write_report(tmp_path / "r.html", model, students, show=["name"])
    assert name in Page(tmp_path / "r.html").text


@pytest.mark.parametrize(("show", "expected_mode"), [((), 0o644), ("name", 0o600)])
def test_a_page_with_cells_is_private(tmp_path, students, request, show, expected_mode):
    previous_umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(previous_umask))
    table = students[:200]
    model = gpuclust.TableClustering().fit(table)
    (tmp_path / "existing.html").touch()
    for path in (tmp_path / "new.html", tmp_path / "existing.html"):
        reporting.write_report(path, model, table, show=show)
        assert stat.S_IMODE(path.stat().st_mode) == expected_mode
