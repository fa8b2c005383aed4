// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: @types
// CHECK: relay.layout_transform({{.*}} : !relay.tensor<[n, 2, h, 3, 4], f32>
// CHECK: relay.nn.upsampling({{.*}} : !relay.tensor<[n, 8, 2*h, 3], f32>
// CHECK: relay.nn.adaptive_max_pool2d({{.*}} : !relay.tensor<[n, 8, 1, 1], f32>
// CHECK: relay.collapse_sum_like({{.*}} : !relay.tensor<[n, 8, 1, 1], f32>
// CHECK: relay.repeat({{.*}} : !relay.tensor<[3*n, 8, h, 3], f32>
// CHECK: relay.contrib_reverse_reshape({{.*}} : !relay.tensor<[8*h*n, 3], f32>
func.func @types(%x: !relay.tensor<[n, 8, h, 3], f32>) {
  %0 = relay.layout_transform(%x) {src_layout = "NCHW", dst_layout = "NCHW4c"}
  %1 = relay.nn.upsampling(%x) {scale_h = 2.0}
  %2 = relay.nn.adaptive_max_pool2d(%x) {output_size = [1]}
  %3 = relay.collapse_sum_like(%x, %2)
  %4 = relay.repeat(%x) {repeats = 3, axis = 0}
  %5 = relay.contrib_reverse_reshape(%x) {newshape = [-1, 0]}
  func.return
}

// -----

// CHECK: 'NC4w' is not a layout
func.func @split_of_no_axis(%x: !relay.tensor<[2, 8], f32>) {
  %0 = relay.layout_transform(%x) {src_layout = "NC", dst_layout = "NC4w"}
  func.return
}

// -----

// CHECK: needs that the tensors have one shape
func.func @ranks_differ(%x: !relay.tensor<[2, 8], f32>, %y: !relay.tensor<[2], f32>) {
  %0 = relay.stack(%x, %y)
  func.return
}
