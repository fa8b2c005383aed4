// RUN: xrelay-opt %s -p simplify --split-input-file | filecheck %s

!v = !relay.tensor<[2], f32>

// CHECK-LABEL: @folds_constants
// CHECK-NEXT:    %[[C:.*]] = relay.constant [4.0, 9.0]
// CHECK-NEXT:    %[[R:.*]] = relay.add(%x, %[[C]])
// CHECK-NEXT:    func.return %[[R]]
func.func @folds_constants(%x: !v) -> !v {
  %a = relay.constant [2.0, 3.0] : !v
  %b = relay.multiply(%a, %a)
  %r = relay.add(%x, %b)
  func.return %r : !v
}

// CHECK-LABEL: @merges_commuted_operands
// CHECK-NEXT:    %[[S:.*]] = relay.add(%x, %y)
// CHECK-NEXT:    relay.subtract(%[[S]], %[[S]])
func.func @merges_commuted_operands(%x: !v, %y: !v) -> !v {
  %dead = relay.tanh(%x)
  %a = relay.add(%x, %y)
  %b = relay.add(%y, %x)
  %r = relay.subtract(%a, %b)
  func.return %r : !v
}

// Adding +0.0 would turn -0.0 into +0.0, and multiplying by 0 does not clear a NaN.
// CHECK-LABEL: @only_exact_identities
// CHECK-NEXT:    %[[Z:.*]] = relay.constant 0.0
// CHECK-NEXT:    %[[A:.*]] = relay.add(%x, %[[Z]])
// CHECK-NEXT:    relay.multiply(%[[A]], %[[Z]])
func.func @only_exact_identities(%x: !v) -> !v {
  %one = relay.constant 1.0 : !relay.tensor<[], f32>
  %zero = relay.constant 0.0 : !relay.tensor<[], f32>
  %a = relay.multiply(%one, %x)
  %b = relay.subtract(%a, %zero)
  %c = relay.add(%b, %zero)
  %d = relay.multiply(%c, %zero)
  func.return %d : !v
}

// CHECK-LABEL: @keeps_lossy_casts
// CHECK-NEXT:    relay.cast(%x) {dtype = "float16"}
// CHECK-NEXT:    relay.cast({{.*}}) {dtype = "float32"}
// CHECK-NEXT:    func.return
func.func @keeps_lossy_casts(%x: !v) -> !v {
  %wide = relay.cast(%x) {dtype = "float64"}
  %same = relay.cast(%wide) {dtype = "float32"}
  %narrow = relay.cast(%same) {dtype = "float16"}
  %r = relay.cast(%narrow) {dtype = "float32"}
  func.return %r : !v
}

// -----

!x = !relay.tensor<[n, m, 4], f32>

// CHECK-LABEL: @resolves_shape_arithmetic
// CHECK-NEXT:    relay.dims() {values = [2*n, 2*m, 8], shape = [3]}
// CHECK-NEXT:    func.return
func.func @resolves_shape_arithmetic(%x: !x) -> !relay.tensor<[3], i64> {
  %s = relay.shape_of(%x) {dtype = "int64"}
  %r = relay.add(%s, %s)
  func.return %r : !relay.tensor<[3], i64>
}

// CHECK-LABEL: @cancels_moves
// CHECK-NEXT:    func.return %x
func.func @cancels_moves(%x: !x) -> !x {
  %a = relay.transpose(%x) {axes = [1, 2, 0]}
  %b = relay.transpose(%a) {axes = [2, 0, 1]}
  %c = relay.expand_dims(%b) {axis = 1}
  %d = relay.squeeze(%c) {axis = [1]}
  func.return %d : !x
}

// CHECK-LABEL: @keeps_a_reversal
// CHECK-NEXT:    relay.strided_slice
func.func @keeps_a_reversal(%x: !x) -> !x {
  %r = relay.strided_slice(%x) {begin = [-1], end = [-9], strides = [-1], axes = [2]}
  func.return %r : !x
}

// CHECK-LABEL: @drops_only_proved_guards
// CHECK-NEXT:    relay.guard [n == m]
// CHECK-NEXT:    func.return
func.func @drops_only_proved_guards(%x: !x) -> !x {
  relay.guard [0 <= n] ()
  relay.guard [n == m] ()
  relay.guard [n == m] ()
  func.return %x : !x
}

// -----

// The branch is known, and so is the dim that depended on it.
// CHECK-LABEL: @main
// CHECK-SAME:    -> !relay.tensor<[2*n], f32>
// CHECK-NEXT:    %[[J:.*]] = relay.concatenate(%x, %x)
// CHECK-NEXT:    relay.exp(%[[J]]) : !relay.tensor<[2*n], f32>
func.func @main(%x: !relay.tensor<[n], f32>) -> !relay.tensor<[?0], f32> {
  %c = relay.constant true : !relay.tensor<[], bool>
  %r = relay.if(%c) {binds = [[?0, none]]} do {
    %j = relay.concatenate(%x, %x)
    relay.yield(%j)
  } else {
    relay.yield(%x)
  }
  %e = relay.exp(%r)
  func.return %e : !relay.tensor<[?0], f32>
}

// -----

// CHECK-LABEL: @leaves_a_failure_to_the_run
// CHECK:         relay.divide
func.func @leaves_a_failure_to_the_run() -> !relay.tensor<[], i32> {
  %zero = relay.constant 0 : !relay.tensor<[], i32>
  %r = relay.divide(%zero, %zero)
  func.return %r : !relay.tensor<[], i32>
}

// CHECK-LABEL: @leaves_a_huge_tensor_unfolded
// CHECK:         relay.full
// CHECK-NEXT:    relay.exp
func.func @leaves_a_huge_tensor_unfolded() -> !relay.tensor<[1000000, 1000000], f32> {
  %one = relay.constant 1.0 : !relay.tensor<[], f32>
  %full = relay.full(%one) {shape = [1000000, 1000000]}
  %r = relay.exp(%full)
  func.return %r : !relay.tensor<[1000000, 1000000], f32>
}

// -----

!x = !relay.tensor<[n, 1, 2, 2], f32>
!c = !relay.tensor<[1], f32>

// CHECK-LABEL: @folds_batch_norm
// CHECK-NEXT:    %[[W:.*]] = relay.constant [6.0] : !relay.tensor<[1, 1, 1, 1], f32>
// CHECK-NEXT:    %[[C:.*]] = relay.nn.conv2d(%x, %[[W]])
// CHECK-NEXT:    %[[B:.*]] = relay.constant [-4.0]
// CHECK-NEXT:    relay.nn.bias_add(%[[C]], %[[B]])
func.func @folds_batch_norm(%x: !x) -> !x {
  %w = relay.constant [3.0] : !relay.tensor<[1, 1, 1, 1], f32>
  %four = relay.constant [4.0] : !c
  %conv = relay.nn.conv2d(%x, %w)
  %y, %mean, %var = relay.nn.batch_norm(%conv, %four, %four, %four, %four) {epsilon = 0.0}
  func.return %y : !x
}

// -----

// CHECK-LABEL: @recognises_log_softmax
// CHECK-NEXT:    relay.nn.log_softmax(%x) {axis = 0}
// CHECK-NEXT:    func.return
func.func @recognises_log_softmax(%x: !relay.tensor<[n, 3], f32>) -> !relay.tensor<[n, 3], f32> {
  %max = relay.max(%x) {axis = [0], keepdims = true}
  %shifted = relay.subtract(%x, %max)
  %exp = relay.exp(%shifted)
  %sum = relay.sum(%exp) {axis = [-2], keepdims = true}
  %log = relay.log(%sum)
  %r = relay.subtract(%shifted, %log)
  func.return %r : !relay.tensor<[n, 3], f32>
}
