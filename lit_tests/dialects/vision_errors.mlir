// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: nn.prelu{{.*}}for each channel
func.func @main(%data: !relay.tensor<[n, 3], f32>, %alpha: !relay.tensor<[2], f32>) {
  %0 = relay.nn.prelu(%data, %alpha)
  func.return
}

// -----

// CHECK: nn.lrn{{.*}}1 or more
func.func @main(%data: !relay.tensor<[n, c], f32>) {
  %0 = relay.nn.lrn(%data) {size = 0}
  func.return
}

// -----

// CHECK: image.resize{{.*}}one entry for each of 2 axes
func.func @main(%data: !relay.tensor<[n, 3], f32>) {
  %0 = relay.image.resize(%data) {size = [2]}
  func.return
}

// -----

// CHECK: image.grid_sample{{.*}}a coordinate for each
func.func @main(
    %data: !relay.tensor<[1, 1, 4, 4], f32>,
    %grid: !relay.tensor<[1, 3, 2, 2], f32>) {
  %0 = relay.image.grid_sample(%data, %grid)
  func.return
}

// -----

// CHECK: nn.deformable_conv2d{{.*}}for each tap
func.func @main(
    %data: !relay.tensor<[1, 1, 3, 3], f32>,
    %offset: !relay.tensor<[1, 4, 2, 2], f32>,
    %weight: !relay.tensor<[1, 1, 2, 2], f32>) {
  %0 = relay.nn.deformable_conv2d(%data, %offset, %weight)
  func.return
}

// -----

// CHECK: vision.roi_align{{.*}}a region has 5
func.func @main(
    %data: !relay.tensor<[1, 1, 4, 4], f32>,
    %rois: !relay.tensor<[n, 4], f32>) {
  %0 = relay.vision.roi_align(%data, %rois) {pooled_size = [2, 2]}
  func.return
}

// -----

// CHECK: vision.nms{{.*}}for each box
func.func @main(
    %boxes: !relay.tensor<[1, 5, 4], f32>,
    %scores: !relay.tensor<[1, 2, 6], f32>,
    %iou_threshold: !relay.tensor<[], f32>) {
  %0 = relay.vision.nms(%boxes, %scores, %iou_threshold) {max_per_class = 1, binds = [[?0, 2]]}
  func.return
}

// -----

// CHECK: nn.conv2d_transpose{{.*}}input channels
func.func @main(
    %data: !relay.tensor<[1, 3, 5, 5], f32>,
    %weight: !relay.tensor<[4, 3, 3, 3], f32>) {
  %0 = relay.nn.conv2d_transpose(%data, %weight)
  func.return
}

// -----

// CHECK: nn.col2im{{.*}}for each position
func.func @main(%data: !relay.tensor<[1, 2, 5], f32>) {
  %0 = relay.nn.col2im(%data) {image_shape = [4], block_shape = [2]}
  func.return
}
