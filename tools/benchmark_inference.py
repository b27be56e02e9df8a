"""Times model files and ONNX files through the inferencer, and scores them, on the same images."""

import argparse
import time

from mmsgg import SceneGraphInferencer, formats
from mmsgg.evaluation import Evaluator, Options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set folder")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", default="val")
    parser.add_argument("--protocol", default="vg")
    parser.add_argument("--limit", type=int, default=200, help="how many images")
    args = parser.parse_args()

    truths = formats.read(args.data, args.split)
    paths = [truths.picture_path(i) for i in range(min(args.limit, len(truths)))]
    evaluator = Evaluator(truths.vocabulary, Options(args.protocol))
    for model in args.models:
        infer = SceneGraphInferencer(model, "cpu", progress=False)
        infer(paths[:2])
        start = time.process_time()
        infer(paths)
        each = 1000 * (time.process_time() - start) / len(paths)
        graphs = infer(paths, top_k=1000)
        result = evaluator.result([evaluator.match(truths[i], g) for i, g in enumerate(graphs)])
        scores = ", ".join(f"{name} {result[name]:.2f}" for name in ("R@20", "R@100"))
        print(f"{model}: {each:.1f} CPU ms a picture, {scores}")


if __name__ == "__main__":
    main()
