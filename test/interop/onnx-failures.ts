// The cases of ONNX 1.21 that fail on ONNX Runtime 1.31.1, whatever calls it.

export const DIFFERS = /differs from ONNX's reference/;

export const KNOWN_FAILURES: { cause: string; symptom: RegExp; cases: string }[] = [
  {
    cause: "The runtime is built without the training operators",
    symptom: /is not a registered function/,
    cases: `adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum`,
  },
  {
    cause: "The runtime has no CPU kernel for this operator, or for this version of it",
    symptom: /Could not find an implementation/,
    cases: `bernoulli bernoulli_double bernoulli_double_expanded bernoulli_expanded bernoulli_seed
      bernoulli_seed_expanded image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb
      image_decoder_decode_jpeg_bgr image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb
      image_decoder_decode_png_rgb image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb
      image_decoder_decode_webp_rgb roialign_aligned_false roialign_aligned_true roialign_mode_max`,
  },
  {
    cause: "The runtime has no CPU kernel for this dtype",
    symptom: /Could not find an implementation|Failed to find kernel/,
    cases: `bitcast_bool_to_uint8 bitshift_left_uint16 bitshift_right_uint16 cast_FLOAT16_to_FLOAT4E2M1
      cast_FLOAT4E2M1_to_FLOAT cast_FLOAT4E2M1_to_FLOAT16 cast_FLOAT_to_FLOAT4E2M1
      castlike_FLOAT16_to_FLOAT4E2M1 castlike_FLOAT16_to_FLOAT4E2M1_expanded castlike_FLOAT4E2M1_to_FLOAT
      castlike_FLOAT4E2M1_to_FLOAT16 castlike_FLOAT4E2M1_to_FLOAT16_expanded
      castlike_FLOAT4E2M1_to_FLOAT_expanded castlike_FLOAT_to_FLOAT4E2M1 castlike_FLOAT_to_FLOAT4E2M1_expanded
      dequantizelinear_float4e2m1 max_int16 max_uint16 min_int16 min_uint16 pow_types_float32_uint32
      pow_types_float32_uint64 quantizelinear_float4e2m1 top_k_uint64`,
  },
  {
    cause: "The runtime's kernel lacks this mode",
    symptom: /Batchwise recurrent|Non per-tensor quantization|inconsistent total_sequence_length/,
    cases: `attention_4d_diff_heads_mask4d_padded_kv convinteger_with_padding gru_batchwise lstm_batchwise
      simple_rnn_batchwise`,
  },
  {
    cause: "The runtime needs the en_US.UTF-8 locale; they pass on a host that has it",
    symptom: /Failed to construct locale/,
    cases: `strnormalizer_export_monday_casesensintive_lower strnormalizer_export_monday_casesensintive_upper
      strnormalizer_export_monday_empty_output strnormalizer_export_monday_insensintive_upper_twodim`,
  },
  {
    cause:
      "The runtime applies the soft cap before the mask and the reference after it, and numbers the two stages accordingly",
    symptom: DIFFERS,
    cases: `attention_3d_with_past_and_present_qk_matmul_bias attention_3d_with_past_and_present_qk_matmul_softcap
      attention_4d_with_past_and_present_qk_matmul_bias
      attention_4d_with_past_and_present_qk_matmul_bias_3d_mask
      attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal
      attention_4d_with_past_and_present_qk_matmul_bias_4d_mask
      attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal attention_4d_with_qk_matmul_bias
      attention_4d_with_qk_matmul_softcap`,
  },
  {
    cause: "The runtime's float32 transform is off by up to 4e-4, also where the reference gives 0",
    symptom: DIFFERS,
    cases: `dft dft_axis dft_axis_opset19 dft_inverse dft_inverse_opset19 dft_irfft dft_irfft_opset19 dft_opset19
      dft_rfft dft_rfft_opset19 stft stft_with_window`,
  },
  {
    cause: "The runtime saturates a result that the reference lets wrap",
    symptom: DIFFERS,
    cases: `qlinearmatmul_2D_int8_float16 qlinearmatmul_2D_int8_float32 qlinearmatmul_3D_int8_float16
      qlinearmatmul_3D_int8_float32`,
  },
  {
    cause: "The runtime and the reference place the samples differently",
    symptom: DIFFERS,
    cases: `maxunpool_export_with_output_shape resize_downsample_scales_cubic_align_corners
      resize_downsample_scales_linear_align_corners`,
  },
  {
    cause: "The expected mask comes from NumPy's random generator",
    symptom: DIFFERS,
    cases: `training_dropout training_dropout_default training_dropout_default_mask training_dropout_mask`,
  },
];
