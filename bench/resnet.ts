import type { Tensor } from "../src/index.js";
import { nn } from "./library.js";
import type { Named } from "./outputs.js";

/** ResNet-18 in tensors, with the names of timm's checkpoints. */
export function resnet18(weights: Named<Tensor>, pixels: Tensor): Tensor {
  const get = (name: string) => weights[name] as Tensor;
  const convolve = (x: Tensor, conv: string, norm: string, stride: number) => {
    const filters = get(`${conv}.weight`);
    const maps = nn.conv2d(x, filters, null, { stride, padding: filters.size(-1) >> 1 });
    const [mean, variance] = [get(`${norm}.running_mean`), get(`${norm}.running_var`)];
    return nn.batchNorm(maps, mean, variance, get(`${norm}.weight`), get(`${norm}.bias`));
  };
  const block = (x: Tensor, name: string) => {
    const shrinks = `${name}.downsample.0.weight` in weights;
    const inner = convolve(x, `${name}.conv1`, `${name}.bn1`, shrinks ? 2 : 1).relu();
    const outer = convolve(inner, `${name}.conv2`, `${name}.bn2`, 1);
    return outer.add(shrinks ? convolve(x, `${name}.downsample.0`, `${name}.downsample.1`, 2) : x).relu();
  };

  const stem = nn.maxPool2d(convolve(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1);
  const maps = [1, 2, 3, 4].flatMap((stage) => [`layer${stage}.0`, `layer${stage}.1`]).reduce(block, stem);
  return nn.linear(nn.adaptiveAvgPool2d(maps, 1).flatten(1), get("fc.weight"), get("fc.bias"));
}
