import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from shared_models.config.settings import EncodingSettings
from shared_models.flows.encoder import UNKNOWN_CATEGORY, Encoder, signed_log
from shared_models.flows.survey import Survey
from shared_models.flows.table import Schema
from shared_models.util.errors import InputError
from tests.support import make_flows

SCALINGS = ("log-z", "z-score", "min-max")


def fit(*edges, **settings):
    surveys = [Survey.of(flows, f"edge-{number}") for number, flows in enumerate(edges)]
    sent = [Survey.model_validate_json(survey.model_dump_json()) for survey in surveys]
    return Encoder.from_survey(Survey.total(sent), EncodingSettings(**settings))


def encode(encoder, flows):
    return encoder.bind(flows)(np.arange(len(flows)))


@given(st.integers(0, 1000), st.integers(2, 9), st.sampled_from(SCALINGS))
def test_the_surveyed_encoder_equals_one_fitted_on_the_pooled_rows(seed, edges, scaling):
    flows = make_flows(300, seed=seed)
    owner = np.argsort(flows.table.numeric[:, 0]).argsort() * edges // 300
    shares = [flows.where(owner == edge) for edge in range(edges)]
    assert fit(*shares, scaling=scaling) == fit(flows, scaling=scaling)


@pytest.mark.parametrize(
    ("scaling", "reference"),
    [
        ("log-z", lambda x: StandardScaler().fit_transform(np.log1p(x))),
        ("z-score", StandardScaler().fit_transform),
        ("min-max", MinMaxScaler().fit_transform),
    ],
)
def test_scaling_agrees_with_scikit_learn_to_the_width_of_the_grid(scaling, reference):
    flows = make_flows(5000)
    encoded = encode(fit(flows, scaling=scaling, clip=1000), flows).numeric
    np.testing.assert_allclose(encoded, reference(flows.table.numeric), rtol=0.02, atol=0.01)


def test_nan_is_zero_and_infinity_is_the_training_extreme():
    numeric = np.tile(np.array([[-4], [0], [10], [np.nan], [np.inf], [-np.inf]], np.float32), 6)
    flows = make_flows(6, numeric=numeric)
    column = encode(fit(flows, scaling="min-max"), flows).numeric[:, 0]
    np.testing.assert_allclose(column, [0, 4 / 14, 1, 4 / 14, 1, 0], atol=1e-6)


def test_a_constant_feature_is_zero_whatever_comes_later():
    encoder = fit(make_flows(20, numeric=np.full((20, 6), 7, np.float32)), scaling="min-max")
    assert not encode(encoder, make_flows(20)).numeric.any()


@given(
    arrays(np.float32, (12, 6), elements=st.floats(width=32)),
    arrays(np.float32, (12, 6), elements=st.floats(width=32)),
    st.sampled_from(SCALINGS),
)
def test_any_floats_encode_to_finite_values(training, later, scaling):
    encoder = fit(make_flows(12, numeric=training), scaling=scaling)
    assert np.isfinite(encode(encoder, make_flows(12, numeric=later)).numeric).all()


def test_edges_with_different_categories_share_codes_and_a_new_one_is_unknown():
    def speaking(*protocols):
        return make_flows(40, services=1, categories=(protocols, ("http",)))

    encoder = fit(speaking("tcp", "udp"), speaking("icmp", "tcp"))

    def code_of(protocol):
        return encode(encoder, speaking(protocol, protocol)).codes[0, 0]

    assert sorted(map(code_of, ("tcp", "udp", "icmp"))) == [1, 2, 3]
    assert code_of("sctp") == UNKNOWN_CATEGORY


def test_columns_are_found_by_name_and_missing_ones_are_named():
    flows = make_flows(50)
    encoder, schema = fit(flows), flows.table.schema
    reordered = make_flows(
        50,
        schema=Schema(schema.numeric[::-1], schema.categorical),
        numeric=flows.table.numeric[:, ::-1],
    )
    np.testing.assert_array_equal(
        encode(encoder, reordered).numeric, encode(encoder, flows).numeric
    )
    with pytest.raises(InputError, match="size_f"):
        encoder.bind(make_flows(5, schema=Schema(tuple(schema.numeric[:5]), schema.categorical)))


def test_a_survey_holds_no_category_text():
    flows = make_flows(50, services=1, categories=(("tcp", "udp"), ("secret-service",)))
    assert "secret" not in Survey.of(flows, "edge").model_dump_json()


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_the_signed_logarithm_is_as_exact_as_log1p(value):
    expected = np.copysign(np.log1p(abs(value)), value)
    np.testing.assert_allclose(signed_log(np.float32([value])), expected, rtol=5e-7)
