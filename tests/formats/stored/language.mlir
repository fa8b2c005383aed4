// xrelay format version 1
builtin.module {
  relay.data_type Shape {Dot, Box(!relay.tensor<[], i32>, !relay.tensor<[], i32>)}
  func.func private @area(%s: !relay.data<Shape>) -> !relay.tensor<[], i32> attributes {relay.inputs = ["s"]} {
    %0 = relay.match [Dot, Box(?, ?)] (%s) : !relay.tensor<[], i32> do {
      %1 = relay.constant 0 : !relay.tensor<[], i32>
      relay.yield(%1)
    } else {
    ^bb0(%2: !relay.tensor<[], i32>, %3: !relay.tensor<[], i32>):
      %4 = relay.multiply(%2, %3) : !relay.tensor<[], i32>
      relay.yield(%4)
    }
    func.return %0 : !relay.tensor<[], i32>
  }
  func.func private @twice(%f: !relay.fn<(!relay.var<A>) -> (!relay.var<A>)>, %v: !relay.var<A>) -> !relay.var<A> attributes {relay.inputs = ["f", "v"]} {
    %0 = relay.apply(%f, %v) : !relay.var<A>
    %1 = relay.apply(%f, %0) : !relay.var<A>
    func.return %1 : !relay.var<A>
  }
  func.func @main(%x: !relay.tensor<[], i32>, %c: !relay.tensor<[], bool>) -> (!relay.tensor<[], i32>, !relay.tensor<[], i32>) attributes {relay.inputs = ["x", "c"]} {
    %0 = relay.constant 0 : !relay.tensor<[], i32>
    %1 = relay.ref(%0) : !relay.ref<!relay.tensor<[], i32>>
    %2 = relay.closure() : !relay.fn<(!relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>) -> (!relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>)> do {
    ^bb0(%3: !relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>):
      %4 = relay.ref_read(%1) : !relay.tensor<[], i32>
      %5 = relay.constant 1 : !relay.tensor<[], i32>
      %6 = relay.add(%4, %5) : !relay.tensor<[], i32>
      relay.ref_write(%1, %6)
      %7 = relay.project(%3) {index = 0} : !relay.tensor<[], i32>
      %8 = relay.constant 1 : !relay.tensor<[], i32>
      %9 = relay.add(%7, %8) : !relay.tensor<[], i32>
      %10 = relay.project(%3) {index = 1} : !relay.tensor<[], i32>
      %11 = relay.constant 2 : !relay.tensor<[], i32>
      %12 = relay.multiply(%10, %11) : !relay.tensor<[], i32>
      %13 = relay.tuple(%9, %12) : !relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>
      relay.yield(%13)
    }
    %14 = relay.constant 1 : !relay.tensor<[], i32>
    %15 = relay.tuple(%x, %14) : !relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>
    %16 = relay.call @twice(%2, %15) : !relay.tuple<!relay.tensor<[], i32>, !relay.tensor<[], i32>>
    %17 = relay.if(%c) : !relay.data<Shape> do {
      %18 = relay.project(%16) {index = 0} : !relay.tensor<[], i32>
      %19 = relay.project(%16) {index = 1} : !relay.tensor<[], i32>
      %20 = relay.construct Box(%18, %19) : !relay.data<Shape>
      relay.yield(%20)
    } else {
      %21 = relay.construct Dot() : !relay.data<Shape>
      relay.yield(%21)
    }
    %22 = relay.call @area(%17) : !relay.tensor<[], i32>
    %23 = relay.ref_read(%1) : !relay.tensor<[], i32>
    func.return %22, %23 : !relay.tensor<[], i32>, !relay.tensor<[], i32>
  }
}
