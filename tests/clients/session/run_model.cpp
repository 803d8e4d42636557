// Runs a model through libkfuse's C API alone, for test_entry_points.py.
//
// Usage: run_model MODEL DEVICE. Each line of standard input is an input: its dtype's number, its
// rank, its shape and its bytes, all in decimal. The plan's summary is printed, and then the first
// output, which holds floats, in that form. A failure prints its code and its message.
#include <kfuse/kfuse.h>

#include <cstdlib>
#include <deque>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace {

void check(kfuse_error* error) {
  if (error == nullptr) return;
  std::cout << kfuse_error_code(error) << ' ' << kfuse_error_message(error) << '\n' << std::flush;
  std::_Exit(EXIT_FAILURE);
}

struct Input {
  explicit Input(const std::string& line) {
    std::istringstream numbers(line);
    numbers >> tensor.dtype >> tensor.rank;
    shape.resize(tensor.rank);
    for (int64_t& size : shape) numbers >> size;
    bytes.assign(std::istream_iterator<int>(numbers), {});
    tensor.shape = shape.data();
    tensor.address = bytes.data();
  }

  kfuse_tensor tensor{};
  std::vector<int64_t> shape;
  std::vector<unsigned char> bytes;
};

void print_floats(const kfuse_tensor& tensor) {
  std::cout << tensor.dtype << ' ' << tensor.rank;
  int64_t bytes = sizeof(float);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    std::cout << ' ' << tensor.shape[axis];
    bytes *= tensor.shape[axis];
  }
  const auto* data = static_cast<const unsigned char*>(tensor.address);
  for (int64_t k = 0; k < bytes; ++k) std::cout << ' ' << int{data[k]};
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) return EXIT_FAILURE;
  std::deque<Input> inputs;
  std::vector<kfuse_tensor> tensors;
  for (std::string line; std::getline(std::cin, line);) {
    tensors.push_back(inputs.emplace_back(line).tensor);
  }

  kfuse_model* model = nullptr;
  kfuse_client* client = nullptr;
  kfuse_session* session = nullptr;
  const kfuse_compile_options options{.struct_size = sizeof options, .device = argv[2]};
  check(kfuse_model_open(argv[1], &model));
  check(kfuse_client_create(nullptr, &client));
  check(kfuse_session_open(model, client, &options, &session));
  kfuse_client_destroy(client);
  kfuse_model_destroy(model);

  kfuse_results* results = nullptr;
  kfuse_plan* plan = nullptr;
  kfuse_bytes* summary = nullptr;
  check(kfuse_session_run(session, tensors.data(), tensors.size(), &results));
  check(kfuse_session_plan(session, tensors.data(), tensors.size(), &plan));
  check(kfuse_plan_summary(plan, &summary));
  std::cout << kfuse_bytes_data(summary) << '\n';
  print_floats(*kfuse_results_tensors(results));
  kfuse_bytes_destroy(summary);
  kfuse_plan_destroy(plan);
  kfuse_results_destroy(results);
  kfuse_session_destroy(session);
}
