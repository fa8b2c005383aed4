// RUN: xrelay-opt %s -p merge-shrinks,dce | filecheck %s

func.func @main(%x: !relay.tensor<[n, 3], f32>) -> !relay.tensor<[n, 3], f32> {
  %once = relay.lab.shrink(%x)
  %twice = relay.lab.shrink(%once) {amount = 0.25}
  func.return %twice : !relay.tensor<[n, 3], f32>
}

// CHECK:      func.func @main
// CHECK-NEXT:   %twice = relay.lab.shrink(%x) {amount = 0.75}
// CHECK-NEXT:   func.return %twice
