import torch

from mmsgg.models.pretrained.loading import carry


def test_rows_carry_over_from_half_precision():
    carried = carry(torch.zeros(3), torch.tensor([1.5, 2.5]).half(), {0: {2: 0, 0: 1}})
    assert carried.dtype == torch.float32 and carried.tolist() == [2.5, 0, 1.5]
