// RUN: xrelay-opt %s | xrelay-opt | filecheck %s
// RUN: xrelay-opt %s --print-op-generic | xrelay-opt | filecheck %s

!f = !relay.tensor<[], f32>
!list = !relay.data<List, !f>
!step = !relay.fn<(!f) -> (!f)>
!rows = !relay.unsized<[?, k], f32>

// CHECK: relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}

// CHECK-LABEL: @tuples
// CHECK-NEXT:    %[[T:.*]] = relay.tuple(%x, %l) : !relay.tuple<!relay.tensor<[], f32>, !relay.data<List,
// CHECK-NEXT:    relay.project(%[[T]]) {index = 0} : !relay.tensor<[], f32>
func.func @tuples(%x: !f, %l: !list) -> !f {
  %t = relay.tuple(%x, %l)
  %y = relay.project(%t) {index = 0}
  func.return %y : !f
}

// CHECK-LABEL: @references
// CHECK-NEXT:    %[[R:.*]] = relay.ref(%x) : !relay.ref<!relay.tensor<[], f32>>
// CHECK-NEXT:    relay.ref_write(%[[R]], %x)
// CHECK-NEXT:    relay.ref_read(%[[R]]) : !relay.tensor<[], f32>
func.func @references(%x: !f) -> !f {
  %r = relay.ref(%x)
  relay.ref_write(%r, %x)
  %y = relay.ref_read(%r)
  func.return %y : !f
}

// CHECK-LABEL: @recursive_closure
// CHECK-NEXT:    relay.closure() : !relay.fn<(!relay.tensor<[], f32>) -> (!relay.tensor<[], f32>)> do {
// CHECK-NEXT:    ^{{.*}}(%y: !relay.tensor<[], f32>, %self: !relay.fn<
// CHECK-NEXT:      relay.apply(%self, %x) : !relay.tensor<[], f32>
func.func @recursive_closure(%x: !f) -> !step {
  %g = relay.closure() : !step do {
  ^bb0(%y: !f, %self: !step):
    %z = relay.apply(%self, %x)
    relay.yield(%z)
  }
  func.return %g : !step
}

// CHECK-LABEL: @matches
// CHECK-NEXT:    relay.construct Cons(%x, %l) : !relay.data<List, !relay.tensor<[], f32>>
// CHECK-NEXT:    relay.match [Cons(_, Cons(?, _)), Nil] (%m) {partial = true} : !relay.tensor<[], f32> do {
func.func @matches(%x: !f, %l: !list) -> !f {
  %m = relay.construct Cons(%x, %l) : !list
  %y = relay.match [Cons(_, Cons(?, _)), Nil] (%m) {partial = true} do {
  ^bb0(%second: !f):
    relay.yield(%second)
  } else {
    relay.yield(%x)
  }
  func.return %y : !f
}

// CHECK-LABEL: @forgotten_dims
// CHECK-NEXT:    relay.ascribe(%x) : !relay.unsized<[?, k], f32>
// CHECK-NEXT:    relay.open(%loose) {binds = {{.*}}} : !relay.tensor<[?0, k], f32>
func.func @forgotten_dims(%x: !relay.tensor<[n, k], f32>) -> !relay.tensor<[?0, k], f32> {
  %loose = relay.ascribe(%x) : !rows
  %y = relay.open(%loose) {binds = [[?0, none]]}
  func.return %y : !relay.tensor<[?0, k], f32>
}

func.func private @empty() -> !relay.data<List, !relay.var<A>> {
  %l = relay.construct Nil() : !relay.data<List, !relay.var<A>>
  func.return %l : !relay.data<List, !relay.var<A>>
}

// CHECK-LABEL: @type_arguments
// CHECK-NEXT:    relay.call @empty() {types = attr {A = !relay.tensor<[], f32>}}
func.func @type_arguments() -> !list {
  %l = relay.call @empty() {types = attr {A = !f}} : !list
  func.return %l : !list
}
