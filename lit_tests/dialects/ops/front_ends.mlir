// RUN: xrelay-opt %s --split-input-file --verify-diagnostics -p infer-shapes | filecheck %s

// The rarer ops that Relay's front ends emit.

// CHECK-LABEL: @adv_index(
func.func @adv_index(
    %data: !relay.tensor<[4, 5, c], f32>,
    %b: !relay.tensor<[n, 1], i64>,
    %c: !relay.tensor<[2], i64>) {
  // CHECK: relay.adv_index(%data, %b, %c) : !relay.tensor<[n, 2, c], f32>
  %0 = relay.adv_index(%data, %b, %c)
  func.return
}

// CHECK-LABEL: @searchsorted(
func.func @searchsorted(
    %sorted_sequence: !relay.tensor<[5], f32>,
    %values: !relay.tensor<[n, 2], f32>) {
  // CHECK: relay.searchsorted(%sorted_sequence, %values) : !relay.tensor<[n, 2], i32>
  %0 = relay.searchsorted(%sorted_sequence, %values)
  func.return
}

// CHECK-LABEL: @unravel_index(
func.func @unravel_index(%indices: !relay.tensor<[n], i64>, %shape: !relay.tensor<[3], i32>) {
  // CHECK: relay.unravel_index(%indices, %shape) : !relay.tensor<[3, n], i64>
  %0 = relay.unravel_index(%indices, %shape)
  func.return
}

// CHECK-LABEL: @invert_permutation(
func.func @invert_permutation(%data: !relay.tensor<[4], i32>) {
  // CHECK: relay.invert_permutation(%data) : !relay.tensor<[4], i32>
  %0 = relay.invert_permutation(%data)
  func.return
}

// CHECK-LABEL: @nonnegative(
func.func @nonnegative(%indices: !relay.tensor<[n], i64>) {
  // CHECK: relay.nonnegative(%indices) : !relay.tensor<[n], i64>
  %0 = relay.nonnegative(%indices)
  func.return
}

// CHECK-LABEL: @meshgrid(
func.func @meshgrid(
    %a: !relay.tensor<[n], f32>,
    %b: !relay.tensor<[], f32>,
    %c: !relay.tensor<[2], f32>) {
  // CHECK: relay.meshgrid(%a, %b, %c) : !relay.tensor<[n, 1, 2], f32>, !relay.tensor<[n, 1, 2], f32>, !relay.tensor<[n, 1, 2], f32>
  %0, %1, %2 = relay.meshgrid(%a, %b, %c)
  func.return
}

// CHECK-LABEL: @sparse_to_dense(
func.func @sparse_to_dense(
    %sparse_indices: !relay.tensor<[n, 2], i32>,
    %sparse_values: !relay.tensor<[n], f32>,
    %default_value: !relay.tensor<[], f32>) {
  // CHECK: relay.sparse_to_dense(%sparse_indices, %sparse_values, %default_value) {output_shape = [3, 4]} : !relay.tensor<[3, 4], f32>
  %0 = relay.sparse_to_dense(%sparse_indices, %sparse_values, %default_value) {output_shape = [3, 4]}
  func.return
}

// CHECK-LABEL: @matrix_set_diag(
func.func @matrix_set_diag(
    %data: !relay.tensor<[b, n, 3], f32>,
    %diagonal: !relay.tensor<[b, min(n, 3)], f32>) {
  // CHECK: relay.matrix_set_diag(%data, %diagonal) : !relay.tensor<[b, n, 3], f32>
  %0 = relay.matrix_set_diag(%data, %diagonal)
  func.return
}

// CHECK-LABEL: @strided_set(
func.func @strided_set(
    %data: !relay.tensor<[n, 4], f32>,
    %v: !relay.tensor<[3, 4], f32>,
    %begin: !relay.tensor<[2], i32>,
    %end: !relay.tensor<[1], i32>,
    %strides: !relay.tensor<[1], i32>) {
  // CHECK: relay.strided_set(%data, %v, %begin, %end, %strides) : !relay.tensor<[n, 4], f32>
  %0 = relay.strided_set(%data, %v, %begin, %end, %strides)
  func.return
}

// CHECK-LABEL: @sequence_mask(
func.func @sequence_mask(
    %data: !relay.tensor<[t, b, 2], f32>,
    %valid_length: !relay.tensor<[b], i32>) {
  // CHECK: relay.sequence_mask(%data, %valid_length) {mask_value = -1.0} : !relay.tensor<[t, b, 2], f32>
  %0 = relay.sequence_mask(%data, %valid_length) {mask_value = -1.0}
  func.return
}

// CHECK-LABEL: @fifo_buffer(
func.func @fifo_buffer(%data: !relay.tensor<[n, 2], f32>, %buffer: !relay.tensor<[n, 5], f32>) {
  // CHECK: relay.nn.fifo_buffer(%data, %buffer) {axis = 1} : !relay.tensor<[n, 5], f32>
  %0 = relay.nn.fifo_buffer(%data, %buffer) {axis = 1}
  func.return
}

// CHECK-LABEL: @log2(
func.func @log2(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.log2(%data) : !relay.tensor<[n, 3], f32>
  %0 = relay.log2(%data)
  func.return
}

// CHECK-LABEL: @log10(
func.func @log10(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.log10(%data) : !relay.tensor<[n, 3], f32>
  %0 = relay.log10(%data)
  func.return
}

// CHECK-LABEL: @isfinite(
func.func @isfinite(%data: !relay.tensor<[n], f32>) {
  // CHECK: relay.isfinite(%data) : !relay.tensor<[n], bool>
  %0 = relay.isfinite(%data)
  func.return
}

// CHECK-LABEL: @l2_normalize(
func.func @l2_normalize(%data: !relay.tensor<[n, c, 2], f32>) {
  // CHECK: relay.nn.l2_normalize(%data) {eps = 0.001, axis = [1]} : !relay.tensor<[n, c, 2], f32>
  %0 = relay.nn.l2_normalize(%data) {eps = 0.001, axis = [1]}
  func.return
}

// CHECK-LABEL: @mirror_pad(
func.func @mirror_pad(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.nn.mirror_pad(%data) {pad_width = [[1, 0], [2, 3]]} : !relay.tensor<[n+1, 8], f32>
  %0 = relay.nn.mirror_pad(%data) {pad_width = [[1, 0], [2, 3]]}
  func.return
}

// CHECK-LABEL: @dilate(
func.func @dilate(%data: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.nn.dilate(%data) {strides = [1, 2], dilation_value = 1.5} : !relay.tensor<[n, 5], f32>
  %0 = relay.nn.dilate(%data) {strides = [1, 2], dilation_value = 1.5}
  func.return
}

// CHECK-LABEL: @space_to_batch_nd(
func.func @space_to_batch_nd(
    %data: !relay.tensor<[n, 2*h, 3, c], f32>,
    %size1: !relay.tensor<[h], bool>) {
  // CHECK: relay.nn.space_to_batch_nd(%data) {block_shape = [2, 2], paddings = [[0, 0], [1, 0]], pad_value = 2.0} : !relay.tensor<[4*n, h, 2, c], f32>
  %0 = relay.nn.space_to_batch_nd(%data) {block_shape = [2, 2], paddings = [[0, 0], [1, 0]], pad_value = 2.0}
  func.return
}

// CHECK-LABEL: @batch_to_space_nd(
func.func @batch_to_space_nd(
    %data: !relay.tensor<[4*n, h, 2, c], f32>,
    %size1: !relay.tensor<[n], bool>) {
  // CHECK: relay.nn.batch_to_space_nd(%data) {block_shape = [2, 2], crops = [[0, 0], [1, 0]]} : !relay.tensor<[n, 2*h, 3, c], f32>
  %0 = relay.nn.batch_to_space_nd(%data) {block_shape = [2, 2], crops = [[0, 0], [1, 0]]}
  func.return
}

// CHECK-LABEL: @cross_entropy(
func.func @cross_entropy(
    %predictions: !relay.tensor<[n, 3], f32>,
    %targets: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.nn.cross_entropy(%predictions, %targets) : !relay.tensor<[], f32>
  %0 = relay.nn.cross_entropy(%predictions, %targets)
  func.return
}

// CHECK-LABEL: @cross_entropy_with_logits(
func.func @cross_entropy_with_logits(
    %predictions: !relay.tensor<[n, 3], f32>,
    %targets: !relay.tensor<[n, 3], f32>) {
  // CHECK: relay.nn.cross_entropy_with_logits(%predictions, %targets) : !relay.tensor<[], f32>
  %0 = relay.nn.cross_entropy_with_logits(%predictions, %targets)
  func.return
}

// CHECK-LABEL: @nll_loss(
func.func @nll_loss(
    %predictions: !relay.tensor<[n, 3, w], f32>,
    %targets: !relay.tensor<[n, w], i32>,
    %weights: !relay.tensor<[3], f32>) {
  // CHECK: relay.nn.nll_loss(%predictions, %targets, %weights) : !relay.tensor<[], f32>
  %0 = relay.nn.nll_loss(%predictions, %targets, %weights)
  func.return
}

// CHECK-LABEL: @affine_grid(
func.func @affine_grid(%data: !relay.tensor<[n, 2, 3], f32>) {
  // CHECK: relay.image.affine_grid(%data) {target_shape = [4, 5]} : !relay.tensor<[n, 2, 4, 5], f32>
  %0 = relay.image.affine_grid(%data) {target_shape = [4, 5]}
  func.return
}

// CHECK-LABEL: @crop_and_resize(
func.func @crop_and_resize(
    %data: !relay.tensor<[2, c, h, 4], f32>,
    %boxes: !relay.tensor<[n, 4], f32>,
    %box_indices: !relay.tensor<[n], i32>) {
  // CHECK: relay.image.crop_and_resize(%data, %boxes, %box_indices) {crop_size = [2, 3]} : !relay.tensor<[n, c, 2, 3], f32>
  %0 = relay.image.crop_and_resize(%data, %boxes, %box_indices) {crop_size = [2, 3]}
  func.return
}

// CHECK-LABEL: @dilation2d(
func.func @dilation2d(
    %data: !relay.tensor<[n, c, h, 5], f32>,
    %weight: !relay.tensor<[c, 1, 2], f32>) {
  // CHECK: relay.image.dilation2d(%data, %weight) {strides = [1, 2], padding = [0, 1]} : !relay.tensor<[n, c, h, 3], f32>
  %0 = relay.image.dilation2d(%data, %weight) {strides = [1, 2], padding = [0, 1]}
  func.return
}

// CHECK-LABEL: @sliding_window(
func.func @sliding_window(%data: !relay.tensor<[n, h, 7], f32>) {
  // CHECK: relay.sliding_window(%data) {axis = 1, window_shape = [1, 3], strides = [1, 2]} : !relay.tensor<[n, h, 3, 1, 3], f32>
  %0 = relay.sliding_window(%data) {axis = 1, window_shape = [1, 3], strides = [1, 2]}
  func.return
}

// CHECK-LABEL: @dft(
func.func @dft(%re_data: !relay.tensor<[b, 4], f32>, %im_data: !relay.tensor<[b, 4], f32>) {
  // CHECK: relay.dft(%re_data, %im_data) {inverse = true} : !relay.tensor<[b, 4], f32>, !relay.tensor<[b, 4], f32>
  %0, %1 = relay.dft(%re_data, %im_data) {inverse = true}
  func.return
}

// CHECK-LABEL: @stft(
func.func @stft(%data: !relay.tensor<[b, 9], f32>, %window: !relay.tensor<[4], f32>) {
  // CHECK: relay.stft(%data, %window) {n_fft = 4, hop_length = 2} : !relay.tensor<[b, 3, 3, 2], f32>
  %0 = relay.stft(%data, %window) {n_fft = 4, hop_length = 2}
  func.return
}

// CHECK-LABEL: @upsampling3d(
func.func @upsampling3d(%data: !relay.tensor<[n, 2, d, 2, 3], f32>) {
  // CHECK: relay.nn.upsampling3d(%data) {scale_d = 2.0, scale_w = 1.5} : !relay.tensor<[n, 2, 2*d, 2, 5], f32>
  %0 = relay.nn.upsampling3d(%data) {scale_d = 2.0, scale_w = 1.5}
  func.return
}

// CHECK-LABEL: @yolo_reorg(
func.func @yolo_reorg(%data: !relay.tensor<[n, 4, 2*h, 6], f32>, %size1: !relay.tensor<[h], bool>) {
  // CHECK: relay.vision.yolo_reorg(%data) {stride = 2} : !relay.tensor<[n, 16, h, 3], f32>
  %0 = relay.vision.yolo_reorg(%data) {stride = 2}
  func.return
}

// CHECK-LABEL: @multibox_prior(
func.func @multibox_prior(%data: !relay.tensor<[n, 3, h, 2], f32>) {
  // CHECK: relay.vision.multibox_prior(%data) {sizes = [0.2, 0.5], ratios = [1.0, 2.0], clip = true} : !relay.tensor<[1, 6*h, 4], f32>
  %0 = relay.vision.multibox_prior(%data) {sizes = [0.2, 0.5], ratios = [1.0, 2.0], clip = true}
  func.return
}

// CHECK-LABEL: @multibox_transform_loc(
func.func @multibox_transform_loc(
    %cls_prob: !relay.tensor<[b, 3, n], f32>,
    %loc_pred: !relay.tensor<[b, 4*n], f32>,
    %anchor: !relay.tensor<[1, n, 4], f32>) {
  // CHECK: relay.vision.multibox_transform_loc(%cls_prob, %loc_pred, %anchor) : !relay.tensor<[b, n, 6], f32>, !relay.tensor<[b], i32>
  %0, %1 = relay.vision.multibox_transform_loc(%cls_prob, %loc_pred, %anchor)
  func.return
}

// CHECK-LABEL: @get_valid_counts(
func.func @get_valid_counts(
    %data: !relay.tensor<[b, n, 6], f32>,
    %score_threshold: !relay.tensor<[], f32>) {
  // CHECK: relay.vision.get_valid_counts(%data, %score_threshold) : !relay.tensor<[b], i32>, !relay.tensor<[b, n, 6], f32>, !relay.tensor<[b, n], i32>
  %0, %1, %2 = relay.vision.get_valid_counts(%data, %score_threshold)
  func.return
}

// CHECK-LABEL: @non_max_suppression(
func.func @non_max_suppression(
    %data: !relay.tensor<[b, n, 6], f32>,
    %valid_count: !relay.tensor<[b], i32>,
    %indices: !relay.tensor<[b, n], i32>,
    %max_output_size: !relay.tensor<[], i32>,
    %iou_threshold: !relay.tensor<[], f32>) {
  // CHECK: relay.vision.non_max_suppression(%data, %valid_count, %indices, %max_output_size, %iou_threshold) : !relay.tensor<[b, n], i32>, !relay.tensor<[b, 1], i32>
  %0, %1 = relay.vision.non_max_suppression(%data, %valid_count, %indices, %max_output_size, %iou_threshold)
  func.return
}

// CHECK-LABEL: @all_class_non_max_suppression(
func.func @all_class_non_max_suppression(
    %boxes: !relay.tensor<[b, n, 4], f32>,
    %scores: !relay.tensor<[b, 2, n], f32>,
    %max_output_boxes_per_class: !relay.tensor<[], i32>,
    %iou_threshold: !relay.tensor<[], f32>,
    %score_threshold: !relay.tensor<[], f32>) {
  // CHECK: relay.vision.all_class_non_max_suppression(%boxes, %scores, %max_output_boxes_per_class, %iou_threshold, %score_threshold) : !relay.tensor<[2*b*n, 3], i64>, !relay.tensor<[1], i64>
  %0, %1 = relay.vision.all_class_non_max_suppression(%boxes, %scores, %max_output_boxes_per_class, %iou_threshold, %score_threshold)
  func.return
}

// CHECK-LABEL: @regular_non_max_suppression(
func.func @regular_non_max_suppression(
    %boxes: !relay.tensor<[b, n, 4], f32>,
    %scores: !relay.tensor<[b, n, 3], f32>) {
  // CHECK: relay.vision.regular_non_max_suppression(%boxes, %scores) {max_detections_per_class = 2, max_detections = 3, num_classes = 2, iou_threshold = 0.5, score_threshold = 0.1} : !relay.tensor<[b, 3, 4], f32>, !relay.tensor<[b, 3], f32>, !relay.tensor<[b, 3], f32>, !relay.tensor<[b], i32>
  %0, %1, %2, %3 = relay.vision.regular_non_max_suppression(%boxes, %scores) {max_detections_per_class = 2, max_detections = 3, num_classes = 2, iou_threshold = 0.5, score_threshold = 0.1}
  func.return
}

// CHECK-LABEL: @correlation(
func.func @correlation(
    %data1: !relay.tensor<[n, 2, 5, 6], f32>,
    %data2: !relay.tensor<[n, 2, 5, 6], f32>) {
  // CHECK: relay.nn.correlation(%data1, %data2) {kernel_size = 3, stride1 = 2, padding = [1]} : !relay.tensor<[n, 9, 2, 2], f32>
  %0 = relay.nn.correlation(%data1, %data2) {kernel_size = 3, stride1 = 2, padding = [1]}
  func.return
}

// CHECK-LABEL: @proposal(
func.func @proposal(
    %cls_prob: !relay.tensor<[b, 4, 2, 3], f32>,
    %bbox_pred: !relay.tensor<[b, 8, 2, 3], f32>,
    %im_info: !relay.tensor<[b, 3], f32>) {
  // CHECK: relay.vision.proposal(%cls_prob, %bbox_pred, %im_info) {scales = [1.0, 2.0], ratios = [1.0], rpn_post_nms_top_n = 4, rpn_min_size = 0} : !relay.tensor<[4*b, 5], f32>
  %0 = relay.vision.proposal(%cls_prob, %bbox_pred, %im_info) {scales = [1.0, 2.0], ratios = [1.0], rpn_post_nms_top_n = 4, rpn_min_size = 0}
  func.return
}
