// The node cases that do not pass on a PJRT device, by cause.

export interface Cause {
  cause: string;
  cases: RegExp;
}

/** `launch` refuses these. */
export const REFUSED: Cause[] = [
  {
    cause: "A device holds no strings",
    cases: /^(equal_string|regex_full_match|string_concat|string_split|strnormalizer)/,
  },
  { cause: "Decoding images and counting words are work for a host", cases: /^(image_decoder|tfidfvectorizer)_/ },
  { cause: "The operators of classical machine learning have no definition", cases: /^ai_onnx_ml_/ },
  { cause: "The training operators have no definition", cases: /^(adagrad|adam|momentum|nesterov_momentum)/ },
  { cause: "DeformConv has no definition", cases: /^(basic_)?deform_conv_/ },
  { cause: "Scan had another meaning in opset 8", cases: /^scan_sum$/ },
  {
    cause: "These additions after opset 26, which the CPU's runtime cannot load either, have no definition",
    cases: /^(dequantizepacked|flexattention|groupedmatmul|linear_attention|logcumsumexp|pack|unpack|scatter.*_mean)/,
  },
];

/** These run, but the stored outputs are one draw of NumPy's generator. Other tests check what is drawn. */
export const RANDOM = /^(bernoulli|training_dropout(_default)?(_mask)?$)/;

/** Here the stored outputs and ONNX Runtime disagree. A model must mean the same on every device, so these give the runtime's. */
export const AS_THE_RUNTIME: Record<string, Cause[]> = {
  "1.21": [
    {
      cause:
        "It masks before the soft cap, which lets hidden tokens through. ONNX 1.24 has corrected that, and its cases pass",
      cases: /^attention_.*_qk_matmul_(bias.*|softcap)(?<!_expanded)$/,
    },
    {
      cause: "It lets a result wrap that the standard says to saturate. Those of ONNX 1.24 pass",
      cases: /^qlinearmatmul_.D_int8/,
    },
    {
      cause: "It places the samples unlike PyTorch. Those of ONNX 1.24 pass",
      cases: /^(maxunpool_export_with_output_shape|resize_downsample_scales_.*_align_corners)$/,
    },
  ],
  "1.24": [
    {
      cause: "It counts padding that the window does not reach, unlike ONNX 1.21",
      cases: /^averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True$/,
    },
  ],
};

/** The standard leaves these results open, so any value of the right type will do. */
export const OPEN: Record<string, Cause[]> = {
  "1.21": [],
  "1.24": [
    {
      cause: "A float out of an integer's range saturates here, and wraps in ONNX 1.21",
      cases: /^cast(like)?_FLOAT(16)?_to_U?INT[24]/,
    },
    {
      cause: "Each step is in float16, but the stored output is that of float32 throughout",
      cases: /^(logsoftmax_small_.*float16.*|attention_4d_causal_fp16)_expanded/,
    },
  ],
};
