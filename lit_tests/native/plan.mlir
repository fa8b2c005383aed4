// RUN: xrelay-opt %s -p 'native-plan{cpu=x86-64-v3}' --split-input-file | filecheck %s

// A product takes its epilogue along, and its blocks are chosen for the sizes and the threads.
func.func @main(%x: !relay.tensor<[n, 2], f32>) -> !relay.tensor<[n, 3], f32> {
  %w = relay.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0] : !relay.tensor<[2, 3], f32>
  %0 = relay.nn.matmul(%x, %w) : !relay.tensor<[n, 3], f32>
  %1 = relay.nn.relu(%0) : !relay.tensor<[n, 3], f32>
  func.return %1 : !relay.tensor<[n, 3], f32>
}
// CHECK-LABEL: native.plan
// CHECK-SAME: cpu = "x86-64-v3"
// CHECK-SAME: dims = [n], threads = threads}
// CHECK-NEXT: %[[MEMORY:\w+]] = relay.constant
// CHECK-NEXT: %[[X:\w+]] = native.input "x" : !relay.tensor<[n, 2], f32>
// CHECK-NEXT: %[[Y:\w+]] = native.output {{.*}} : !relay.tensor<[n, 3], f32>
// CHECK-NEXT: native.choose {{.*}}sizes = [1, n, {{.*}}, threads], binds = [[[TASKS:\w+]],
// CHECK-NEXT: %[[W:\w+]] = native.weights (%[[MEMORY]]) {offset = 0} : !relay.tensor<[16], f32>
// CHECK-NEXT: native.step "matmul: nn.relu at {{.*}}" @[[KERNEL:\w+]]({{.*}}%[[W]][0]{{.*}}%[[X]][0]{{.*}}%[[Y]][0]
// CHECK-SAME: tasks = [[TASKS]], {{.*}}flops = 12*n}
// CHECK-NOT: native.step
// CHECK: native.function "[[KERNEL]]"

// -----

// Equal kernels are one function, and a buffer takes the slot of one that is no longer read.
func.func @main(%x: !relay.tensor<[n, n], f32>) -> !relay.tensor<[n, n], f32> {
  %0 = relay.nn.matmul(%x, %x) : !relay.tensor<[n, n], f32>
  %1 = relay.nn.matmul(%0, %0) : !relay.tensor<[n, n], f32>
  %2 = relay.nn.matmul(%1, %1) : !relay.tensor<[n, n], f32>
  %3 = relay.nn.matmul(%2, %2) : !relay.tensor<[n, n], f32>
  func.return %3 : !relay.tensor<[n, n], f32>
}
// CHECK-LABEL: native.plan
// CHECK: native.buffer {slot = 0} : !relay.tensor<[n, n], f32>
// CHECK-NEXT: native.step {{.*}} @[[KERNEL:matmul_\w+]](
// CHECK-NEXT: native.buffer {slot = 1}
// CHECK-NEXT: native.step {{.*}} @[[KERNEL]](
// CHECK-NEXT: native.buffer {slot = 0}
// CHECK-NEXT: native.step {{.*}} @[[KERNEL]](
// CHECK-NEXT: native.step {{.*}} @[[KERNEL]](

// -----

// Between layers, an image has its channels last.
func.func @main(%x: !relay.tensor<[n, 16, 8, 8], f32>) -> !relay.tensor<[n, 16, 2, 2], f32> {
  %0 = relay.nn.max_pool2d(%x) {pool_size = [2, 2], strides = [2, 2]} : !relay.tensor<[n, 16, 4, 4], f32>
  %1 = relay.nn.max_pool2d(%0) {pool_size = [2, 2], strides = [2, 2]} : !relay.tensor<[n, 16, 2, 2], f32>
  func.return %1 : !relay.tensor<[n, 16, 2, 2], f32>
}
// CHECK-LABEL: native.plan
// CHECK: native.buffer {slot = 1} : !relay.tensor<[n, 4, 4, 16], f32>

// -----

// Guards and checks have their messages, and the threads' dim keeps clear of the model's.
func.func @main(%a: !relay.tensor<[threads], i32>, %b: !relay.tensor<[m], i32>) -> !relay.tensor<[broadcast(m, threads)], i32> {
  %0 = relay.divide(%a, %b) : !relay.tensor<[broadcast(m, threads)], i32> loc("ratio")
  func.return %0 : !relay.tensor<[broadcast(m, threads)], i32>
}
// CHECK-LABEL: native.plan
// CHECK-SAME: dims = [threads, m], threads = threads_}
// CHECK: native.guard {any_of = [if(threads == m), if(threads == 1), if(m == 1)],
// CHECK-SAME: "divide at node 'ratio' needs that the shapes broadcast
// CHECK-SAME: ", where m is ", m, " (axis 0 of input 'b')"
// CHECK: native.step "check: divide at node 'ratio'"
// CHECK-SAME: fails = {{..}}"divide at node 'ratio': integer division by zero"
// CHECK: native.step "loop: divide at node 'ratio'"
