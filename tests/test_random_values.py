import pytest
import torch
from scipy import stats

from ulda.runtime.random_values import convert_to_index, sample_normal, sample_uniform

KEYS = torch.cat([torch.arange(150), torch.arange(1, 151) << 32])


def test_a_row_depends_only_on_its_key():
    together = sample_uniform(KEYS, "stream", (3, 5))
    assert torch.equal(sample_uniform(KEYS[[200, 7]], "stream", (3, 5)), together[[200, 7]])


@pytest.mark.parametrize(("sample", "name"), [(sample_uniform, "uniform"), (sample_normal, "norm")])
def test_values_follow_their_distribution(sample, name):
    values = sample(KEYS, "stream", (1000,))
    for part in (values.flatten(), values[0], values[:, 0]):
        assert stats.kstest(part.numpy(), name).pvalue > 1e-3


def test_keys_streams_and_indices_are_uncorrelated():
    values = torch.cat([sample_uniform(KEYS, stream, (4000,)) for stream in ("a", "b")])
    for rows in (values, values[:, :200].T):
        correlations = torch.corrcoef(rows).fill_diagonal_(0)
        assert correlations.abs().max() < 5.5 / rows.shape[1] ** 0.5


def test_indices_cover_the_range():
    indices = convert_to_index(sample_uniform(KEYS, "stream"), 7)
    assert indices.unique().tolist() == list(range(7))
