// xrelay format version 1
// weights: "tensors.c29d7716.safetensors"
builtin.module {
  func.func @main(%0: !relay.tensor<[n, k], f32> loc(unknown), %flip: !relay.tensor<[], bool> loc(unknown)) -> (!relay.tensor<[n, 3, 3], f32>, !relay.tensor<[?0, 2], i32>) attributes {relay.inputs = ["input.1", "flip"]} {
    relay.guard [k == 9] () {what = "the contracted axes are equal", user = "nn.matmul"} loc("node2")
    %1, %2 = relay.call @npu_0(%0) : !relay.tensor<[n, 9], f32>, !relay.tensor<[n, 3, 3], f32> loc("node6")
    %3 = relay.if(%flip) : !relay.tensor<[n, 3, 3], f32> do {
      %4 = relay.negative(%2) : !relay.tensor<[n, 3, 3], f32> loc("node8")
      relay.yield(%4) loc("node9")
    } else {
      %5 = relay.constant -0.0 : !relay.tensor<[], f32> loc("node10")
      %6 = relay.multiply(%2, %5) : !relay.tensor<[n, 3, 3], f32> loc("node11")
      relay.yield(%6) loc("node12")
    } loc("node7")
    %7 = relay.argwhere(%1) {binds = [[?0, 9*n]]} : !relay.tensor<[?0, 2], i32> loc("node13")
    func.return %3, %7 : !relay.tensor<[n, 3, 3], f32>, !relay.tensor<[?0, 2], i32> loc(unknown)
  } loc(unknown)
  func.func private @npu_dense_relu(%0: !relay.tensor<[n, k], f32> loc(unknown)) -> !relay.tensor<[n, 9], f32> attributes {relay.composite = "npu.dense_relu", relay.partitioned_from = "nn.matmul_nn.relu_"} {
    %1 = relay.constant stored "7fd7f4abea53d3d9a87f931152499083" : !relay.tensor<[9, 9], f32> loc("node3")
    %2 = relay.nn.matmul(%0, %1) : !relay.tensor<[n, 9], f32> loc("node4")
    %3 = relay.nn.relu(%2) : !relay.tensor<[n, 9], f32> loc("node5")
    func.return %3 : !relay.tensor<[n, 9], f32> loc(unknown)
  } loc("node5")
  func.func private @npu_0(%0: !relay.tensor<[n, k], f32> loc(unknown)) -> (!relay.tensor<[n, 9], f32>, !relay.tensor<[n, 3, 3], f32>) attributes {relay.compiler = "npu"} {
    %1 = relay.call @npu_dense_relu(%0) : !relay.tensor<[n, 9], f32> loc("node5")
    %2 = relay.reshape(%1) {newshape = [0, 3, 3]} : !relay.tensor<[n, 3, 3], f32> loc("node6")
    func.return %1, %2 : !relay.tensor<[n, 9], f32>, !relay.tensor<[n, 3, 3], f32> loc(unknown)
  } loc("node6")
} loc(unknown)
