// Every primitive and cast, in every dtype, on all pairs of awkward values.
#include <cmath>

#include "compiler/reference/evaluate.h"
#include "tests/codegen/awkward.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

// Operand k cycles through the values at its own pace, so that the first two meet in every pair.
std::vector<Tensor> awkward_operands(DType dtype) {
  const std::vector<Scalar> values = awkward_values(dtype);
  const int64_t n = std::ssize(values);
  std::vector<Tensor> operands(3, Tensor::zeros(dtype, {n * n}));
  for (int64_t k = 0; k < n * n; ++k) {
    operands[0].set(k, values[k / n]);
    operands[1].set(k, values[k % n]);
    operands[2].set(k, values[(k / n + k) % n]);
  }
  return operands;
}

bool is_within(Scalar actual, Scalar expected, int ulps) {
  if (!is_float(actual.dtype())) return actual == expected;
  if (std::isnan(expected.real())) return std::isnan(actual.real());
  return std::max(actual.bits(), expected.bits()) - std::min(actual.bits(), expected.bits()) <=
         ulps;
}

struct Case {
  std::string name;
  Value result;
  int ulps;
};

std::vector<Case> cases_for(std::span<const Value> x) {
  const DType dtype = x[0].dtype();
  std::vector<Case> cases;
  for (const DType to : kAllDTypes) {
    cases.push_back({fmt::format("cast to {}", name_of(to)), cast(x[0], to), 0});
    if (dtype != kBool && to != kBool && bytes_of(to) == bytes_of(dtype)) {
      const Node bits{op::Pointwise{kBitCast}, {to, x[0].shape()}, {x[0].id()}};
      cases.push_back({fmt::format("bits as {}", name_of(to)), x[0].builder().add(bits), 0});
    }
  }
  cases.push_back({"select", select(cast(x[2], kBool), x[0], x[1]), 0});
  for (const PrimitiveInfo& row : all_primitives().subspan(static_cast<size_t>(kNeg))) {
    if (!result_dtype(row.primitive, std::vector(row.arity, dtype)).ok()) continue;
    if (row.primitive >= kShortExp) continue;  // They have a test of their own.
    // Only the compiler writes these two, and it does so after widening.
    if (row.primitive == kDivByReciprocal && dtype != kF32) continue;
    if (row.primitive == kFma && is_16_bit_float(dtype)) continue;
    const int ulps = std::min(allowed_ulps(row.primitive), is_16_bit_float(dtype) ? 1 : 5);
    cases.push_back({std::string(row.name), pointwise(row.primitive, x.first(row.arity)), ulps});
  }
  return cases;
}

TEST_CASE("each primitive gives the host's value") {
  const DType dtype = GENERATE(from_range(kAllDTypes));
  const int arch = GENERATE(75, 90);
  const std::vector<Tensor> inputs = awkward_operands(dtype);
  Builder b;
  // Stride 2 keeps the kernels scalar, and so quick to compile.
  const auto input = [&] { return b.input({dtype, {inputs[0].shape[0]}}, Layout{{2}}); };
  const std::array x = {input(), input(), input()};
  const std::vector<Case> cases = cases_for(x);
  std::vector<Value> results;
  results.reserve(cases.size());
  for (const Case& one : cases) results.push_back(one.result);

  const Graph graph = finish(results);
  const auto actual = simulate(compile_for_sim(graph, arch, Numerics::kStrict), inputs).outputs;
  const auto expected = value_of(evaluate_graph(graph, inputs));
  std::string wrong;
  for (size_t c = 0; c < cases.size(); ++c) {
    for (int64_t k = 0; k < inputs[0].element_count(); ++k) {
      // No format fixes the sign of a NaN that has been converted.
      const bool reads_sign_of_nan =
          is_16_bit_float(dtype) &&
          ((cases[c].name == "sign_bit" && std::isnan(inputs[0].at(k).real())) ||
           (cases[c].name == "copysign" && std::isnan(inputs[1].at(k).real())));
      if (reads_sign_of_nan || is_within(actual[c].at(k), expected[c].at(k), cases[c].ulps))
        continue;
      wrong += fmt::format("{} of {}, {} is {}, not {}\n", cases[c].name,
                           inputs[0].at(k).to_string(), inputs[1].at(k).to_string(),
                           actual[c].at(k).to_string(), expected[c].at(k).to_string());
      break;
    }
  }
  INFO(name_of(dtype) << " on sm_" << arch << wrong);
  CHECK(wrong.empty());
}

TEST_CASE("the host rounds an fma once") {
  // The product is a tie, which an addend that a double cannot hold beside it breaks.
  const std::array operands = {Scalar::from_real(kF32, 4097), Scalar::from_real(kF32, 4097),
                               Scalar::from_real(kF32, 0x1p-40)};
  CHECK(compute(kFma, kF32, operands).real() == 4097.0 * 4097 + 1);
}

TEST_CASE("the short functions keep to their errors, for subnormal and special values too") {
  const auto [primitive, relative, absolute] =
      GENERATE(table<Primitive, double, double>({{kShortExp, 0x1p-17, 0x1p-150},
                                                 {kShortLogistic, 0x1p-17, 0x1p-128},
                                                 {kOnePlusErf, 0, 0x1p-23}}));
  std::vector<Scalar> values = awkward_values(kF32);
  for (int k = -10'000; k <= 10'000; ++k)
    values.push_back(Scalar::from_real(kF32, k * 1.1e-6 * std::abs(k)));
  Tensor x = Tensor::zeros(kF32, {std::ssize(values)});
  for (int64_t k = 0; k < x.element_count(); ++k) x.set(k, values[k]);
  Builder b;
  const Graph graph = finish(pointwise(primitive, b.input({kF32, {x.element_count()}})));
  const Tensor actual = simulate(compile_for_sim(graph, GENERATE(75, 90)), {&x, 1}).outputs[0];
  std::string wrong;
  for (int64_t k = 0; k < x.element_count(); ++k) {
    const double truth = info(primitive).real({values[k].real()});
    if (!is_within(actual.at(k), Scalar::from_real(kF32, truth), 0) &&
        !(std::fabs(actual.at(k).real() - truth) <= relative * truth + absolute)) {
      wrong += fmt::format("{} gives {}\n", values[k].to_string(), actual.at(k).to_string());
    }
  }
  INFO(info(primitive).name << ": " << wrong.substr(0, 400));
  CHECK(wrong.empty());
}

TEST_CASE("a constant reaches the kernel bit for bit") {
  for (const DType dtype : kAllDTypes) {
    Builder b;
    std::vector<Value> parts;
    for (const Scalar value : awkward_values(dtype)) parts.push_back(b.fill(value, {40}));
    const Graph graph = finish(concat(parts, 0));
    INFO(name_of(dtype));
    CHECK(simulate(compile_for_sim(graph), {}).outputs == value_of(evaluate_graph(graph, {})));
  }
}

TEST_CASE("the sine and the cosine of a large float are within an ulp, with no local memory") {
  const Primitive primitive = GENERATE(kSin, kCos);
  // The last is the float that lies closest to a multiple of pi / 2.
  std::vector<float> angles = {105615.0F, 0x1.fffffep127F, 0x1.f37c8ap95F};
  for (int exponent = 17; exponent < 128; ++exponent) {
    for (const float digits : {1.0F, -0x1.921fb6p0F, 0x1.3579bcp0F})
      angles.push_back(std::ldexp(digits, exponent));
  }
  Tensor x = Tensor::zeros(kF32, {std::ssize(angles)});
  for (int k = 0; k < std::ssize(angles); ++k) x.set(k, Scalar::from_real(kF32, angles[k]));
  Builder b;
  const CompiledGraph compiled =
      compile_for_sim(finish(pointwise(primitive, b.input({kF32, {std::ssize(angles)}}))));
  CHECK(compiled.plan->kernels[0].ptx.find(".local") == std::string::npos);
  const Tensor y = simulate(compiled, {&x, 1}).outputs[0];
  for (int k = 0; k < std::ssize(angles); ++k) {
    const double angle = angles[k];
    const double exact = primitive == kSin ? std::sin(angle) : std::cos(angle);
    CAPTURE(angle);
    CHECK(std::abs(y.at(k).real() - exact) <= 0x1p-23 * std::abs(exact));
  }
}

}  // namespace
}  // namespace kfuse::testing
