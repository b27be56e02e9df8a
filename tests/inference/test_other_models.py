import numpy as np
import pytest

from mmsgg import SceneGraphInferencer, masks
from mmsgg.cli import main
from mmsgg.errors import InputError
from tests.helpers.model_files import as_batch, assert_same_graph, model_file, picture, saved


@pytest.mark.parametrize("name", ["sgtr_tiny_shapes", "sgtr-plus_tiny_shapes"])
def test_each_relation_has_the_attention_of_its_own_node(name, tmp_path):
    infer = SceneGraphInferencer(model := model_file(tmp_path / "m.safetensors", name), "cpu")
    wide, _ = infer([picture(), picture(30, 90)], top_k=6, attention=True, features=True)
    assert wide.attention.keys() == {"subject", "object", "predicate"}
    np.testing.assert_allclose(wide.attention["predicate"].sum((1, 2)), [1] * 6, rtol=1e-4)
    assert wide.draw_attention(max_relations=2).height > wide.draw_attention(max_relations=1).height

    network = infer.backend.model
    batch = network.data_preprocessor(as_batch(infer, picture()))
    head, samples = network.relation_head, batch["data_samples"]
    output = head(network.adapter.queries(batch["inputs"], samples), samples, attention=True)
    logits = head.loss_predicate.log_odds(output.nodes.logits[-1, 0]).detach().numpy()
    nodes = np.abs(wide.edge_features[:, None, -9:] - logits).sum(2).argmin(1)
    expected = output.attention["predicate"][-1, 0, nodes].detach()
    np.testing.assert_allclose(wide.attention["predicate"], expected, atol=1e-5)

    assert infer(picture())[0].attention is None
    with pytest.raises(InputError, match="cannot take given boxes"):
        infer(picture(), boxes=[[[0, 0, 9, 9]]])
    options = ["--model", str(model), "--out", str(tmp_path), "--attention"]
    assert main(["predict", str(saved(tmp_path / "a.png")), *options]) == 0
    assert (tmp_path / "attention/a.png.png").is_file()


def test_masks_come_back_in_the_original_pixels(tmp_path):
    model = model_file(tmp_path / "m.safetensors", "dsgg_tiny_shapes-panoptic")
    infer = SceneGraphInferencer(model, "cpu")
    pictures = [picture(300, 170), picture(2000, 9), picture(60, 90)]
    for graph, image in zip(infer(pictures, top_k=5, features=True), pictures, strict=True):
        assert_same_graph(graph, infer(image, top_k=5)[0])
        assert len(graph.node_features) == len(graph.entities) and graph.draw().width
        for entity in graph.entities:
            assert entity.mask.size == image.size[::-1]
            rows, columns = masks.decode(entity.mask, *entity.mask.size).nonzero()
            assert entity.bbox == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    for options in {"boxes": [[[0, 0, 9, 9]]]}, {"attention": True}:
        with pytest.raises(InputError, match=next(iter(options))):
            infer(picture(), **options)
