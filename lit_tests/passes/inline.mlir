// RUN: xrelay-opt %s -p inline --split-input-file | filecheck %s
// RUN: xrelay-opt %s -p fuse-ops,inline --split-input-file | filecheck %s

// CHECK:      @main
// CHECK-NEXT:   %[[C:.*]] = relay.concatenate(%x, %x)
// CHECK-NEXT:   relay.reshape(%[[C]]) {newshape = [2*n, 1]{{.*}} : !relay.tensor<[2*n, 1], f32>
// CHECK-NEXT:   func.return
// CHECK-NOT:  func.func private
func.func @main(%x: !relay.tensor<[n], f32>) -> !relay.tensor<[2*n, 1], f32> {
  %0 = relay.concatenate(%x, %x)
  %1 = relay.call @outer(%0) : !relay.tensor<[2*n, 1], f32>
  func.return %1 : !relay.tensor<[2*n, 1], f32>
}
func.func private @outer(%x: !relay.tensor<[k], f32>) -> !relay.tensor<[k, 1], f32> attributes {relay.compiler = "npu"} {
  %0 = relay.call @inner(%x) : !relay.tensor<[k, 1], f32>
  func.return %0 : !relay.tensor<[k, 1], f32>
}
func.func private @inner(%x: !relay.tensor<[m], f32>) -> !relay.tensor<[m, 1], f32> attributes {relay.composite = "npu.column"} {
  %0 = relay.reshape(%x) {newshape = [m, 1]}
  func.return %0 : !relay.tensor<[m, 1], f32>
}

// -----
// Each copy binds a dim of its own, and the caller's later types follow.
// CHECK:      @main
// CHECK-NEXT:   %[[A:.*]] = relay.argwhere(%x) {{.*}} : !relay.tensor<[?[[FIRST:\d+]], 1], i32>
// CHECK-NEXT:   %[[B:.*]] = relay.argwhere(%y) {{.*}} : !relay.tensor<[?[[SECOND:\d+]], 1], i32>
// CHECK-NEXT:   relay.concatenate(%[[A]], %[[B]]) : !relay.tensor<[?[[FIRST]]+?[[SECOND]], 1], i32>
!v = !relay.tensor<[4], f32>
func.func @main(%x: !v, %y: !v) -> !relay.tensor<[?0+?1, 1], i32> {
  %0 = relay.call @find(%x) {binds = [[?0, none]]} : !relay.tensor<[?0, 1], i32>
  %1 = relay.call @find(%y) {binds = [[?1, none]]} : !relay.tensor<[?1, 1], i32>
  %2 = relay.concatenate(%0, %1)
  func.return %2 : !relay.tensor<[?0+?1, 1], i32>
}
func.func private @find(%x: !v) -> !relay.tensor<[?0, 1], i32> {
  %0 = relay.argwhere(%x) {binds = [[?0, 4]]}
  func.return %0 : !relay.tensor<[?0, 1], i32>
}

// -----
// A polymorphic function is inlined, and a recursive one stays.
// CHECK:      @main
// CHECK-NEXT:   %[[T:.*]] = relay.tuple(%x, %x) : !relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>
// CHECK-NEXT:   %[[P:.*]] = relay.project(%[[T]])
// CHECK-NEXT:   relay.call @ping(%[[P]])
// CHECK:      @ping(
// CHECK:      @pong(
// CHECK-NOT:  @first
!i = !relay.tensor<[], i32>
func.func @main(%x: !i) -> !i {
  %0 = relay.call @first(%x) : !i
  %1 = relay.call @ping(%0) : !i
  func.return %1 : !i
}
func.func private @ping(%x: !i) -> !i {
  %0 = relay.call @pong(%x) : !i
  func.return %0 : !i
}
func.func private @pong(%x: !i) -> !i {
  %0 = relay.call @ping(%x) : !i
  func.return %0 : !i
}
func.func private @first(%x: !relay.var<A>) -> !relay.var<A> {
  %0 = relay.tuple(%x, %x)
  %1 = relay.project(%0) {index = 0}
  func.return %1 : !relay.var<A>
}
