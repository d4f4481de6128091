// `chipmux/nn`: the functions of torch.nn.functional, in camel case, and optimizers.

export * from "./compute/nn/activations.js";
export * from "./compute/nn/attention.js";
export * from "./compute/nn/linear.js";
export * from "./compute/nn/losses.js";
export * from "./compute/nn/normalization.js";
export * from "./compute/nn/optimizers.js";
export * from "./compute/nn/pooling.js";
export * from "./compute/nn/resizing.js";
