// RUN: xrelay-opt %s -p infer-shapes | xrelay-opt | filecheck %s

// CHECK-LABEL: @nn_prelu(
func.func @nn_prelu(%data: !relay.tensor<[n, c, 2], f32>, %alpha: !relay.tensor<[c], f32>) {
  // CHECK: relay.nn.prelu({{.*}} : !relay.tensor<[n, c, 2], f32>
  %0 = relay.nn.prelu(%data, %alpha)
  func.return
}

// CHECK-LABEL: @nn_lrn(
func.func @nn_lrn(%data: !relay.tensor<[n, c, 2, 2], f32>) {
  // CHECK: relay.nn.lrn({{.*}} : !relay.tensor<[n, c, 2, 2], f32>
  %0 = relay.nn.lrn(%data) {size = 3}
  func.return
}

// CHECK-LABEL: @image_resize(
func.func @image_resize(%data: !relay.tensor<[n, 3, h, w], f32>) {
  // CHECK: relay.image.resize({{.*}} : !relay.tensor<[n, 3, 2*h, w floordiv 2], f32>
  %0 = relay.image.resize(%data) {scales = [1.0, 1.0, 2.0, 0.5]}
  func.return
}

// CHECK-LABEL: @image_grid_sample(
func.func @image_grid_sample(
    %data: !relay.tensor<[n, c, h, 4], f32>,
    %grid: !relay.tensor<[n, 2, a, b], f32>) {
  // CHECK: relay.image.grid_sample({{.*}} : !relay.tensor<[n, c, a, b], f32>
  %0 = relay.image.grid_sample(%data, %grid)
  func.return
}

// CHECK-LABEL: @nn_deformable_conv2d(
func.func @nn_deformable_conv2d(
    %data: !relay.tensor<[n, 4, h, 3], f32>,
    %offset: !relay.tensor<[n, 8, h, 2], f32>,
    %weight: !relay.tensor<[6, 2, 1, 2], f32>,
    %mask: !relay.tensor<[n, 4, h, 2], f32>) {
  // CHECK: relay.nn.deformable_conv2d({{.*}} : !relay.tensor<[n, 6, h, 2], f32>
  %0 = relay.nn.deformable_conv2d(%data, %offset, %weight, %mask) {groups = 2, deformable_groups = 2}
  func.return
}

// CHECK-LABEL: @vision_roi_align(
func.func @vision_roi_align(
    %data: !relay.tensor<[4, c, h, 5], f32>,
    %rois: !relay.tensor<[n, 5], f32>) {
  // CHECK: relay.vision.roi_align({{.*}} : !relay.tensor<[n, c, 2, 3], f32>
  %0 = relay.vision.roi_align(%data, %rois) {pooled_size = [2, 3]}
  func.return
}

// CHECK-LABEL: @vision_roi_pool(
func.func @vision_roi_pool(
    %data: !relay.tensor<[4, c, h, 5], f32>,
    %rois: !relay.tensor<[n, 5], f32>) {
  // CHECK: relay.vision.roi_pool({{.*}} : !relay.tensor<[n, c, 2, 3], f32>
  %0 = relay.vision.roi_pool(%data, %rois) {pooled_size = [2, 3]}
  func.return
}

// CHECK-LABEL: @vision_nms(
func.func @vision_nms(
    %boxes: !relay.tensor<[b, n, 4], f32>,
    %scores: !relay.tensor<[b, 2, n], f32>,
    %iou_threshold: !relay.tensor<[], f32>,
    %score_threshold: !relay.tensor<[], f32>) {
  // CHECK: relay.vision.nms({{.*}} : !relay.tensor<[?0, 3], i64>
  %0 = relay.vision.nms(%boxes, %scores, %iou_threshold, %score_threshold) {max_per_class = 3, binds = [[?0, 2*b*min(n, 3)]]}
  func.return
}

// CHECK-LABEL: @nn_conv1d_transpose(
func.func @nn_conv1d_transpose(
    %data: !relay.tensor<[n, 2, w], f32>,
    %weight: !relay.tensor<[2, 3, 4], f32>) {
  // CHECK: relay.nn.conv1d_transpose({{.*}} : !relay.tensor<[n, 3, 2*w], f32>
  %0 = relay.nn.conv1d_transpose(%data, %weight) {strides = [2], padding = [1]}
  func.return
}

// CHECK-LABEL: @nn_conv2d_transpose(
func.func @nn_conv2d_transpose(
    %data: !relay.tensor<[n, 4, h, 2], f32>,
    %weight: !relay.tensor<[4, 3, 3, 3], f32>) {
  // CHECK: relay.nn.conv2d_transpose({{.*}} : !relay.tensor<[n, 6, 2*h+2, 5], f32>
  %0 = relay.nn.conv2d_transpose(%data, %weight) {strides = [2], groups = 2, output_padding = [1, 0]}
  func.return
}

// CHECK-LABEL: @nn_conv3d_transpose(
func.func @nn_conv3d_transpose(
    %data: !relay.tensor<[n, 2, d, 1, 2], f32>,
    %weight: !relay.tensor<[2, 1, 1, 2, 3], f32>) {
  // CHECK: relay.nn.conv3d_transpose({{.*}} : !relay.tensor<[n, 1, d, 2, 4], f32>
  %0 = relay.nn.conv3d_transpose(%data, %weight)
  func.return
}

// CHECK-LABEL: @nn_col2im(
func.func @nn_col2im(%data: !relay.tensor<[n, 4*c, 6], f32>, %c: !relay.tensor<[c], bool>) {
  // CHECK: relay.nn.col2im({{.*}} : !relay.tensor<[n, c, 3, 4], f32>
  %0 = relay.nn.col2im(%data) {image_shape = [3, 4], block_shape = [2, 2]}
  func.return
}
