!t = !relay.tensor<[n, 8], f32>
func.func @main(%x: !t, %y: !t) -> !t {
  %sum = relay.add(%x, %y)
  %relu = relay.nn.relu(%sum)
  %out = relay.tanh(%relu)
  func.return %out : !t
}
