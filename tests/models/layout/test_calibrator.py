"""How the names of one call bear on each other's scores."""

import pytest
import torch
import torch.nn.functional as F

from mmsgg.export.writing import converted
from mmsgg.inference.backends.onnx import open_session
from mmsgg.models.layout.calibrator import VRD_CLASSES, Calibrator
from mmsgg.models.layout.owl_vit import Patches

DIMS = 512


@pytest.fixture(params=range(3))
def scene(request):
    """A calibrator with random weights, and patches that look somewhat like its references."""
    torch.manual_seed(request.param)
    calibrator = Calibrator(16, DIMS, 150, 120).requires_grad_(False)
    for weight in *calibrator.parameters(), calibrator.traits:
        weight.normal_(0, 0.1)
    calibrator.references.copy_(F.normalize(torch.randn(150, DIMS)))
    calibrator.rivalry.fill_(1)
    embedded = F.normalize(calibrator.references[:20] + 0.03 * torch.randn(20, DIMS))
    starts = 0.6 * torch.rand(20, 2)
    corners = torch.cat([starts, starts + 0.3 * torch.rand(20, 2)], 1)
    fields = (
        torch.randn(20, 16),
        corners,
        embedded,
        -0.8 * torch.ones(20, 1),
        torch.full((20, 1), 9),
    )
    return calibrator, Patches(*(each[None] for each in fields))


def test_unrelated_names_leave_a_score_as_it_is(scene):
    calibrator, patches = scene
    together = calibrator(patches, calibrator.references[:30])
    for column in 0, 7:
        alone = calibrator(patches, calibrator.references[[column]])
        torch.testing.assert_close(alone[..., 0], together[..., column], atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [2, 5])
def test_words_for_one_thing_share_its_chance(scene, count):
    calibrator, patches = scene
    alone = calibrator(patches, calibrator.references[[3]]).sigmoid()
    shared = calibrator(patches, calibrator.references[count * [3]]).sigmoid()
    torch.testing.assert_close(shared, alone.expand_as(shared) / count)


@pytest.mark.parametrize(("count", "as_vrd"), [(70, False), (VRD_CLASSES, True), (150, False)])
def test_only_nearly_vrds_classes_are_scored_as_its_annotators_would(scene, count, as_vrd):
    calibrator, patches = scene
    alone = calibrator(patches, calibrator.references[:1])[..., 0]
    listed = calibrator(patches, calibrator.references[:count])[..., 0]
    assert torch.allclose(alone, listed, atol=1e-4) != as_vrd


def test_with_zeros_for_weights_it_changes_nothing(scene):
    calibrator, patches = scene
    names = calibrator.references[[3, 3, 4]]
    for weight in calibrator.state_dict().values():
        weight.zero_()
    torch.testing.assert_close(calibrator(patches, names), patches.logits(names))


@pytest.mark.slow
def test_a_hopeless_name_keeps_a_finite_logit_in_onnx(scene):
    calibrator, patches = scene
    names = calibrator.references[:9].clone()
    patches = patches._replace(shift=patches.shift - 3)

    class Scores(torch.nn.Module):
        def forward(self, names):
            return calibrator(patches, names)

    proto = converted(Scores().eval(), (names,), None, ["names"], ["logits"])
    (found,) = open_session(proto.SerializeToString()).run(None, {"names": names.numpy()})
    assert found.min() < -25
    torch.testing.assert_close(torch.tensor(found), calibrator(patches, names), atol=1e-2, rtol=0)
