// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: add{{.*}}needs that the shapes broadcast
func.func @main(%x: !relay.tensor<[2], f32>, %y: !relay.tensor<[3], f32>) {
  %r = relay.add(%x, %y)
  func.return
}

// -----

// CHECK: add{{.*}}operand 'rhs' must be float32 like 'lhs', got int32[2]
func.func @main(%x: !relay.tensor<[2], f32>, %y: !relay.tensor<[2], i32>) {
  %r = relay.add(%x, %y)
  func.return
}

// -----

// CHECK: add{{.*}}takes the operands (lhs, rhs), got 1
func.func @main(%x: !relay.tensor<[2], f32>) {
  %r = relay.add(%x)
  func.return
}
