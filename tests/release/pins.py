"""What the pins of releases 0.1.0 to 0.3.0 share.

They use public names only, and allow additions.
"""

from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "format_1"
FORMAT_2 = FORMAT_1.with_name("format_2")
FORMAT_3 = FORMAT_1.with_name("format_3")

EVALUATION = (
    "rows error interval balanced_error precision recall auc majority_error classes confusion "
    "disagreement balanced_accuracy f1 average_precision top5_accuracy threshold by_threshold "
    "per_class confused_pairs"
)
EVALUATION_TABLES = {
    "per_class": "label rows precision recall f1",
    "confused_pairs": "label predicted rows share",
}
BY_THRESHOLD = "threshold precision recall f1 predicted_share"
KINDS = "isolated clustered borderline"
AUDIT = "rows_read listed contradicted expected_flips classes flip_rates overlap caution"
AUDIT_JSON = f"{AUDIT} listed_kinds contradicted_kinds wrong_label_range held_out_folds review"
CERTIFICATE = (
    "feasible guarantee_applies verdict epsilon delta rows normality notes enough_rows bound_used "
    "paper_feasible paper_bound_used smallest_epsilon worst_band"
)
NORMALITY = "is_normal score_gap column_gap worst_column columns_tested dkw_width tolerance"
BAND = "low high mass gradient allowance sharp_bound paper_bound"
SOFT_MARGINS = (
    "rows unit dkw_width delta anti_concentration anti_concentration_interval resolved_from error "
    "surrogate sharpness loss loss_bound sharper_loss_bound best_gamma"
)
FINDINGS = (
    "data looks_like_training evaluation logistic_error audit certificate epsilon_source "
    "soft_margins"
)
STATEMENT = "topic tone text"
PLAN = "features epsilon delta solver rows bytes rounds passes memory memory_to_hold note"
VALIDATION = "method rows error interval logistic_error majority_error logistic_sample"
ROUND = "round stage rows errors step band band_count normal_mass dkw_width loss"
DRIFT = "rows has_drifted drifted changes predicted"
CHANGE = "column kind effect description"
CLASS_SHARE = "label training now has_moved"
PLANTED = "coef intercept noise adversary seed draw"


def assert_starts_with(names, released):
    """The released names come first, in their order. New ones may follow."""
    assert list(names)[: len(released.split())] == released.split()


def assert_keys(record, released):
    """`released` gives the keys at each dotted path of `record`. A list stands for its items."""
    for path, keys in released.items():
        found = record
        for step in filter(None, path.split(".")):
            found = found[step]
        assert found, f"{path} is empty"
        for item in found if isinstance(found, list) else [found]:
            assert_starts_with(item, keys)
