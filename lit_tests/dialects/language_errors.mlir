// RUN: xrelay-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: expected a tuple, got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  %y = relay.project(%x) {index = 0}
  func.return
}

// -----

// CHECK: (float32[]) has no field 1
func.func @main(%x: !relay.tuple<!relay.tensor<[], f32>>) {
  %y = relay.project(%x) {index = 1}
  func.return
}

// -----

// CHECK: needs the property 'index'
func.func @main(%x: !relay.tuple<!relay.tensor<[], f32>>) {
  %y = relay.project(%x)
  func.return
}

// -----

// CHECK: takes 1 operand, got 2
func.func @main(%x: !relay.tensor<[], f32>) {
  %r = relay.ref(%x, %x)
  func.return
}

// -----

// CHECK: expected a reference, got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  %y = relay.ref_read(%x)
  func.return
}

// -----

// CHECK: the written value must be int32[], got float32[]
func.func @main(%r: !relay.ref<!relay.tensor<[], i32>>, %x: !relay.tensor<[], f32>) {
  relay.ref_write(%r, %x)
  func.return
}

// -----

// CHECK: expected a function, got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  relay.apply(%x)
  func.return
}

// -----

// CHECK: needs a function to call
func.func @main() {
  relay.apply()
  func.return
}

// -----

// CHECK: fn(int32[]) -> () takes 1 argument, got 0
func.func @main(%f: !relay.fn<(!relay.tensor<[], i32>) -> ()>) {
  relay.apply(%f)
  func.return
}

// -----

// CHECK: argument 0 of fn(int32[]) -> () must be int32[], got float32[]
func.func @main(%f: !relay.fn<(!relay.tensor<[], i32>) -> ()>, %x: !relay.tensor<[], f32>) {
  relay.apply(%f, %x)
  func.return
}

// -----

// CHECK: needs its result type
func.func @main() {
  %f = relay.closure() do { relay.yield() }
  func.return
}

// -----

// CHECK: must have a function type, got float32[]
func.func @main() {
  %f = relay.closure() : !relay.tensor<[], f32> do { relay.yield() }
  func.return
}

// -----

// CHECK: the body of fn(int32[]) -> () takes ()
func.func @main() {
  %f = relay.closure() : !relay.fn<(!relay.tensor<[], i32>) -> ()> do { relay.yield() }
  func.return
}

// -----

// CHECK: result 0 of the function must be int32[], got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  %f = relay.closure() : !relay.fn<() -> (!relay.tensor<[], i32>)> do { relay.yield(%x) }
  func.return
}

// -----

// CHECK: nothing binds the dim 'n'
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main() {
  %l = relay.construct Nil() : !relay.data<List, !relay.tensor<[n], f32>>
  func.return
}

// -----

// CHECK: the type List is defined twice
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}

// -----

// CHECK: the constructor C is defined twice
relay.data_type T {C, C}

// -----

// CHECK: T names a type parameter twice
relay.data_type T<A, A> {C}

// -----

// CHECK: 'B' is not a type parameter of T
relay.data_type T<A> {C(!relay.var<B>)}

// -----

// CHECK: the fields of T cannot have the dim 'n'; write '?'
relay.data_type T {C(!relay.tensor<[n], f32>)}

// -----

// CHECK: must be at the top level of a module
func.func @main() {
  relay.data_type T {C}
  func.return
}

// -----

// CHECK: the module has no data type Lis; did you mean 'List'?
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main() {
  %l = relay.construct Nil() : !relay.data<Lis, !relay.tensor<[], f32>>
  func.return
}

// -----

// CHECK: List does not fit List[A]
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main() {
  %l = relay.construct Nil() : !relay.data<List>
  func.return
}

// -----

// CHECK: must have a data type, got float32[]
func.func @main() {
  %l = relay.construct Nil() : !relay.tensor<[], f32>
  func.return
}

// -----

// CHECK: List has no constructor Null; did you mean 'Nil'?
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main() {
  %l = relay.construct Null() : !relay.data<List, !relay.tensor<[], f32>>
  func.return
}

// -----

// CHECK: field 1 of Cons must be List[float32[]], got float32[]
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%x: !relay.tensor<[], f32>) {
  %l = relay.construct Cons(%x, %x) : !relay.data<List, !relay.tensor<[], f32>>
  func.return
}

// -----

// CHECK: no pattern matches Cons(_, Cons(_, _))
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.data<List, !relay.tensor<[], f32>>) {
  relay.match [Nil, Cons(_, Nil)] (%l) do { relay.yield() } else { relay.yield() }
  func.return
}

// -----

// CHECK: no pattern matches (Cons(_, _), Cons(_, _))
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.tuple<!relay.data<List, !relay.tensor<[], f32>>, !relay.data<List, !relay.tensor<[], f32>>>) {
  relay.match [(Nil, _), (_, Nil)] (%l) do { relay.yield() } else { relay.yield() }
  func.return
}

// -----

// CHECK: the pattern Cons(_) does not fit List[float32[]]
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.data<List, !relay.tensor<[], f32>>) {
  relay.match [Cons(_)] (%l) do { relay.yield() }
  func.return
}

// -----

// CHECK: the arm Cons(?, _) takes 1 argument, got 0
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.data<List, !relay.tensor<[], f32>>) {
  relay.match [Cons(?, _)] (%l) {partial = true} do { relay.yield() }
  func.return
}

// -----

// CHECK: has 2 patterns, but 1 bodies
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.data<List, !relay.tensor<[], f32>>) {
  relay.match [Nil, _] (%l) do { relay.yield() }
  func.return
}

// -----

// CHECK: needs at least one pattern
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func @main(%l: !relay.data<List, !relay.tensor<[], f32>>) {
  relay.match [] (%l)
  func.return
}

// -----

// CHECK: the branches give ref(float32[2]) and ref(float32[3]); declare the dims that differ as '?'
func.func @main(%c: !relay.tensor<[], bool>, %a: !relay.ref<!relay.tensor<[2], f32>>, %b: !relay.ref<!relay.tensor<[3], f32>>) {
  %r = relay.if(%c) do { relay.yield(%a) } else { relay.yield(%b) }
  func.return
}

// -----

// CHECK: expected int32[], got float32[]
func.func @main(%x: !relay.tensor<[], f32>) {
  %y = relay.ascribe(%x) : !relay.tensor<[], i32>
  func.return
}

// -----

// CHECK: needs that the value has the declared shape (2 == 3)
func.func @main(%x: !relay.tensor<[2], f32>) {
  %y = relay.ascribe(%x) : !relay.tensor<[3], f32>
  func.return
}

// -----

// CHECK: expected ref(float32[?]), got ref(float32[2])
func.func @main(%x: !relay.ref<!relay.tensor<[2], f32>>) {
  %y = relay.ascribe(%x) : !relay.ref<!relay.unsized<[?], f32>>
  func.return
}

// -----

// CHECK: expected Sink[float32[?]], got Sink[float32[2]]
relay.data_type Sink<A> {Sink(!relay.fn<(!relay.var<A>) -> ()>)}
func.func @main(%x: !relay.data<Sink, !relay.tensor<[2], f32>>) {
  %y = relay.ascribe(%x) : !relay.data<Sink, !relay.unsized<[?], f32>>
  func.return
}

// -----

// CHECK: operand 'data' must be a tensor, got float32[?]
func.func @main(%x: !relay.unsized<[?], f32>) {
  %y = relay.exp(%x)
  func.return
}

// -----

// CHECK: nothing gives the type 'A' of @empty
relay.data_type List<A> {Cons(!relay.var<A>, !relay.data<List, !relay.var<A>>), Nil}
func.func private @empty() -> !relay.data<List, !relay.var<A>> {
  %l = relay.construct Nil() : !relay.data<List, !relay.var<A>>
  func.return %l : !relay.data<List, !relay.var<A>>
}
func.func @main() {
  %l = relay.call @empty() : !relay.data<List, !relay.tensor<[], f32>>
  func.return
}
