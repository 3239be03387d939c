import pytest

TABLES = [
    ("real/HTRU_2.csv", {}, (17_898, 8), 1, 1639, 140.5625),
    ("real/Skin_NonSkin.txt", {}, (245_057, 3), 1, 50_859, 74),
    ("real/occupancy_train.txt", {}, (8143, 5), 1, 1729, 23.18),
    ("real/occupancy_test.txt", {}, (9752, 5), 1, 2049, 21.76),
    ("real/Rice_Cammeo_Osmancik.arff", {}, (3810, 7), "Cammeo", 1630, 15_231),
    (
        "real/Dry_Bean_Dataset.arff",
        {"positive": "dermason"},
        (13_611, 16),
        "DERMASON",
        3546,
        28_395,
    ),
    ("formats/heart_scale", {}, (270, 13), 1, 120, 0.708333),
    ("formats/agaricus.txt.train", {}, (6513, 126), 1, 3140, 0),
    ("formats/agaricus.txt.test", {}, (1611, 126), 1, 776, 1),
    ("formats/alltypes_tiny_pages.parquet", {"label": "bool_col"}, (7300, 10), True, 3650, 122),
    ("formats/alltypes_plain.snappy.parquet", {"label": "bool_col"}, (2, 8), True, 1, 6),
]


@pytest.mark.parametrize(
    ("name", "options", "shape", "label", "count", "first"), TABLES, ids=[t[0] for t in TABLES]
)
def test_each_table_is_read_whole(ingest, shared_data, name, options, shape, label, count, first):
    table = ingest(shared_data / name, memory=10**9, **options)
    assert (table.X.shape, table.X.dtype) == (shape, "float32")
    assert table.labels.count(label) == count
    assert table.X[0, 0] == pytest.approx(first)
