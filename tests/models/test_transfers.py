import pytest
import torch

from mmsgg.errors import NonFiniteError
from mmsgg.models.assigners import UNMATCHED, solve_all
from mmsgg.models.transfers import to_host
from tests.helpers.pretend_cuda import counting_waits
from tests.helpers.pretend_gpu import on_pretend_gpu


def test_costs_of_any_shapes_are_solved_together():
    layered = torch.tensor([[[0.0, 1.0], [1.0, 0.0]], [[1.0, 0.0], [0.0, 1.0]]])
    crowded = torch.tensor([[2.0], [1.0], [3.0]])
    matches = solve_all([layered, torch.zeros(2, 0, 5), crowded])
    assert [match.tolist() for match in matches] == [
        [[0, 1], [1, 0]],
        [[], []],
        [UNMATCHED, 0, UNMATCHED],
    ]
    with pytest.raises(NonFiniteError, match="matching cost is not finite"):
        solve_all([crowded * torch.nan])


def round_trip():
    tensors = [torch.rand(3) > 0.5, torch.rand(2, 3).T, torch.zeros(0, 2), torch.tensor(7)]
    tensors += [torch.rand(6).half()[::2], torch.rand(4, 2)[:1, 1]]
    on_gpu = [each.cuda() for each in tensors]
    with counting_waits() as waits:
        torch.testing.assert_close(to_host(on_gpu), tensors, rtol=0, atol=0)
    return waits.reads.total()


@pytest.mark.slow
def test_tensors_of_any_types_come_to_the_host_in_one_read():
    assert on_pretend_gpu(round_trip) == 1
