"""Unfused attention gives what PyTorch's fused kernel does."""

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, photo

import ulda
from ulda.inference import attention
from ulda.inference.attention import UnfusedAttention


def inputs(*heads):
    return torch.randn(3, 2, *heads, 40, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("heads", [(3,), ()])
@pytest.mark.parametrize(
    "options", [{}, {"is_causal": True}, {"scale": 1.0}, {"attn_mask": torch.eye(40)}]
)
def test_it_is_the_same_attention(heads, options):
    expected = F.scaled_dot_product_attention(*inputs(*heads), **options)
    with UnfusedAttention():
        found = F.scaled_dot_product_attention(*inputs(*heads), **options)
    torch.testing.assert_close(found, expected)


def test_large_scores_keep_their_differences_in_bfloat16():
    query, key, value = inputs(3)
    rounded = [x.bfloat16() for x in (query, key + 30, value)]
    expected = F.scaled_dot_product_attention(*(x.float() for x in rounded))
    with UnfusedAttention():
        found = F.scaled_dot_product_attention(*rounded)
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize(
    ("precision", "amx", "unfused"),
    [("bf16", False, True), ("bf16", True, False), (32, False, False)],
)
def test_a_vit_gets_it_only_where_it_is_faster(precision, amx, unfused, monkeypatch):
    calls, by_head = [], attention._by_head
    monkeypatch.setattr(attention, "_by_head", lambda *x: calls.append(x) or by_head(*x))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    model = ulda.load(ROOT / "tests/fixtures/format-2/vit", device="cpu", precision=precision)
    model.predict(photo(64, 48))
    assert bool(calls) == unfused
