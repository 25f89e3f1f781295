// The programs that benchmarks run. The path lies below vmhost so that they may import its internal packages.
// go.work gives them the checkout and its dependencies, so nothing is required here.
module github.com/berth-sh/berth/vmhost/bench

go 1.26.0
