/* The C API of kfuse: compile a graph to a plan, load the plan on a device, and run it.
 *
 * Errors     A call that can fail returns NULL on success, and otherwise an error that the caller
 *            destroys. It then gives no handle.
 * Ownership  The caller destroys each handle that it is given; destroying NULL does nothing. No
 *            handle depends on another, and no call keeps a pointer that it was passed.
 * Threads    Any handle may be used from several threads at once.
 * Stability  Later releases only add functions, enumerators, JSON keys, and fields at the end of
 *            the structs that begin with `struct_size`, which their maker sets to their sizeof.
 */
#ifndef KFUSE_KFUSE_H
#define KFUSE_KFUSE_H

#include <stddef.h>
#include <stdint.h>

#define KFUSE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming): these are C names. */

/* The release, such as "0.1.0". */
KFUSE_API const char* kfuse_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef struct kfuse_error kfuse_error;

/* gRPC's status codes. A server may send one that is not listed. */
enum {
  KFUSE_CANCELLED = 1,
  KFUSE_INVALID_ARGUMENT = 3,
  KFUSE_DEADLINE_EXCEEDED = 4,
  KFUSE_NOT_FOUND = 5,
  KFUSE_RESOURCE_EXHAUSTED = 8,
  /* From a call that takes symbols or tensors: one of the plan's guards failed, and no step ran. */
  KFUSE_FAILED_PRECONDITION = 9,
  /* An external step reported failure. */
  KFUSE_ABORTED = 10,
  KFUSE_OUT_OF_RANGE = 11,
  KFUSE_UNIMPLEMENTED = 12,
  KFUSE_INTERNAL = 13,
  /* The server cannot be reached, or the device cannot be used. */
  KFUSE_UNAVAILABLE = 14,
  KFUSE_DATA_LOSS = 15,
  /* The server refused the token, or TLS failed. */
  KFUSE_UNAUTHENTICATED = 16
};

KFUSE_API int32_t kfuse_error_code(const kfuse_error* error);
/* Lasts as long as the error. */
KFUSE_API const char* kfuse_error_message(const kfuse_error* error);
KFUSE_API void kfuse_error_destroy(kfuse_error* error);

/* ---- Bytes ----------------------------------------------------------------------------------- */

typedef struct kfuse_bytes kfuse_bytes;

/* A zero byte, which the size does not count, follows the data. */
KFUSE_API const char* kfuse_bytes_data(const kfuse_bytes* bytes);
KFUSE_API size_t kfuse_bytes_size(const kfuse_bytes* bytes);
KFUSE_API void kfuse_bytes_destroy(kfuse_bytes* bytes);

/* ---- Graphs ---------------------------------------------------------------------------------- */

/* The forms of a kfuse.v1.Graph (kfuse/v1/graph.proto): those of .pb, .json and .txtpb files. */
enum { KFUSE_FORMAT_BINARY = 0, KFUSE_FORMAT_JSON = 1, KFUSE_FORMAT_TEXT = 2 };

KFUSE_API kfuse_error* kfuse_graph_convert(const void* graph, size_t size, int32_t from_format,
                                           int32_t to_format, kfuse_bytes** converted);

/* ---- Tensors --------------------------------------------------------------------------------- */

/* Numbered as kfuse.v1.DType is. */
enum {
  KFUSE_BOOL = 1,
  KFUSE_I8 = 2,
  KFUSE_I16 = 3,
  KFUSE_I32 = 4,
  KFUSE_I64 = 5,
  KFUSE_U8 = 6,
  KFUSE_U16 = 7,
  KFUSE_U32 = 8,
  KFUSE_U64 = 9,
  KFUSE_F16 = 10,
  KFUSE_BF16 = 11,
  KFUSE_F32 = 12,
  KFUSE_F64 = 13,
  /* A value that only the framework understands. It has rank 0 and no address. */
  KFUSE_OPAQUE = 14,
  KFUSE_F8E4M3FN = 15,
  KFUSE_F8E5M2 = 16
};

typedef struct kfuse_tensor {
  /* Of the first element: a device address on "cuda", a host address on "sim". */
  void* address;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /* In elements. A caller may pass NULL for row-major with no gaps. */
  const int64_t* strides;
} kfuse_tensor;

/* ---- Plans ----------------------------------------------------------------------------------- */

typedef struct kfuse_plan kfuse_plan;

/* Opens and verifies a saved plan. */
KFUSE_API kfuse_error* kfuse_plan_open(const void* bytes, size_t size, kfuse_plan** plan);
KFUSE_API void kfuse_plan_destroy(kfuse_plan* plan);

/* What to save: the plan exactly as the server sent it. */
KFUSE_API kfuse_error* kfuse_plan_bytes(const kfuse_plan* plan, kfuse_bytes** bytes);

/* The JSON object that `kfuse compile --json` prints. */
KFUSE_API kfuse_error* kfuse_plan_summary(const kfuse_plan* plan, kfuse_bytes** json);

/* The kfuse.v1.Plan (kfuse/v1/plan.proto) in protobuf's JSON form, without its checksum, its
 * constants' data and its kernels' source, PTX and cubin. Keys are spelt as in the .proto file, and
 * are there even when their value is zero or empty, except those of a oneof. 64-bit integers are
 * strings, and enumerators are names. */
KFUSE_API kfuse_error* kfuse_plan_describe(const kfuse_plan* plan, kfuse_bytes** json);

/* Checks the symbols' ranges and gives the value of each of the description's `sizes`, which its
 * buffers' shapes and strides and its `workspace_bytes` refer to. The counts must be the plan's. */
KFUSE_API kfuse_error* kfuse_plan_evaluate(const kfuse_plan* plan, const int64_t* symbols,
                                           size_t symbol_count, int64_t* sizes, size_t size_count);

/* ---- Compiling ------------------------------------------------------------------------------- */

typedef struct kfuse_client kfuse_client;

typedef struct kfuse_client_options {
  size_t struct_size;
  /* The server. NULL or empty means $KFUSE_SERVER, or if that is not set, a private one. */
  const char* address;
  /* For the private server: the paths of kfuse-server and of the NVRTC library. NULL means the
   * kfuse-server that was installed with this library, and the NVRTC that it finds. */
  const char* server_path;
  const char* nvrtc_path;
  /* Each of the rest that is NULL, empty or 0 is taken from the environment: $KFUSE_TOKEN and so
   * on. The private server has no token and no TLS. */
  /* The bearer token, or else a file that holds it. */
  const char* token;
  const char* token_file;
  /* PEM files. The first turns TLS on, and the other two are for mutual TLS. */
  const char* tls_ca;
  const char* tls_client_cert;
  const char* tls_client_key;
  /* Only a server of this build may compile. */
  const char* compiler_hash;
  /* The seconds that a call may take, with all its retries. The default is 300. */
  double timeout;
} kfuse_client_options;

/* `options` may be NULL. It reads the environment and the files, and connects to nothing. */
KFUSE_API kfuse_error* kfuse_client_create(const kfuse_client_options* options,
                                           kfuse_client** client);
KFUSE_API void kfuse_client_destroy(kfuse_client* client);

/* Numbered as kfuse.v1.Numerics is. */
enum { KFUSE_NUMERICS_DEFAULT = 0, KFUSE_NUMERICS_STRICT = 1, KFUSE_NUMERICS_FAST = 2 };

typedef struct kfuse_compile_options {
  size_t struct_size;
  /* Such as "sm_90". NULL is that of `device`. */
  const char* arch;
  /* The form that the graph is in. */
  int32_t format;
  int32_t numerics;
  /* CompileRequest.places, separated by commas, such as "gpu/f16,cpu". NULL is the default. */
  const char* places;
  /* Such as "12.4". NULL is that of `device`'s driver, or with no device the server's newest. */
  const char* cuda_version;
  /* May be NULL. A device, named as under Loading, for whose GPU the schedules are chosen. */
  const char* device;
} kfuse_compile_options;

/* These three retry, and then fail as kfuse/v1/service.proto says. They verify each plan. What a
 * named server compiles is kept on the local disk, and an equal request then needs no server. */
KFUSE_API kfuse_error* kfuse_client_compile(kfuse_client* client, const void* graph, size_t size,
                                            const kfuse_compile_options* options,
                                            kfuse_plan** plan);
KFUSE_API kfuse_error* kfuse_client_fetch(kfuse_client* client, const char* key, kfuse_plan** plan);
/* A kfuse.v1.CapabilitiesResponse, in the JSON form of kfuse_plan_describe. */
KFUSE_API kfuse_error* kfuse_client_capabilities(kfuse_client* client, kfuse_bytes** json);

/* ---- Loading --------------------------------------------------------------------------------- */

/* A device is named by one of:
 *   "sim"     The PTX simulator, on host memory. It runs plans for any architecture.
 *   "cuda"    The calling thread's current context, or if it has none, as "cuda:0".
 *   "cuda:N"  The primary context of GPU N, which the CUDA runtime and PyTorch use. */

/* The architecture to compile for, such as "sm_90". */
KFUSE_API kfuse_error* kfuse_device_arch(const char* device, kfuse_bytes** arch);
/* The newest CUDA that its driver supports, such as "12.4". Empty for "sim". */
KFUSE_API kfuse_error* kfuse_device_cuda_version(const char* device, kfuse_bytes** version);

typedef struct kfuse_executable kfuse_executable;

/* Does all the loading, compiling and copying that the plan will ever need. */
KFUSE_API kfuse_error* kfuse_plan_load(const kfuse_plan* plan, const char* device,
                                       kfuse_executable** executable);
/* The same, but on "cuda" an index that is out of range is a device-side assertion: it fails the
 * stream's next synchronisation and spoils the context, as in a framework's own kernels. */
KFUSE_API kfuse_error* kfuse_plan_load_asserting(const kfuse_plan* plan, const char* device,
                                                 kfuse_executable** executable);
/* If it has run on "cuda", this first waits for all the work in its context, which CUDA forbids
 * while a stream there is being captured. If one of its own runs was captured, it does not wait,
 * and its kernels and constants stay on the GPU, so that the graph can still be replayed. */
KFUSE_API void kfuse_executable_destroy(kfuse_executable* executable);

/* ---- External steps -------------------------------------------------------------------------- */

/* A node that kfuse left to the framework. It lasts until the callback returns. */
typedef struct kfuse_external_call {
  size_t struct_size;
  /* A position in the description's `steps`, which gives the op, its attributes and its buffers. */
  size_t step;
  /* As kfuse_plan_evaluate gives them. */
  const int64_t* sizes;
  /* Not to be written, kept or aliased. */
  const kfuse_tensor* operands;
  size_t operand_count;
  /* The framework allocates each with these strides and its buffer's alignment, and sets `address`.
   * It owns them: those that are not released are outputs, or were left by a run that failed. */
  kfuse_tensor* results;
  size_t result_count;
} kfuse_external_call;

/* The callbacks are made on the thread of the run, and must enqueue their work on its stream. */
typedef struct kfuse_framework {
  size_t struct_size;
  void* context;
  /* Returns 0, or anything else to end the run with KFUSE_ABORTED. It may itself run plans. */
  int32_t (*perform)(void* context, const kfuse_external_call* call);
  /* May be NULL. No later step reads this result, a position in the description's `buffers`. */
  void (*release)(void* context, size_t buffer);
} kfuse_framework;

/* ---- Running --------------------------------------------------------------------------------- */

/* In both calls `stream` is a CUstream or cudaStream_t, which "sim" ignores, and `framework` may be
 * NULL if the plan has no external step. On "cuda" a run only enqueues work, and may be captured in
 * a CUDA graph, unless the plan has a host step, which waits for the stream. The workspace starts
 * at a multiple of 16, and serves one run at a time. What is given for an output that an external
 * step allocates is ignored. */

typedef struct kfuse_run_arguments {
  size_t struct_size;
  /* With a count of 0, each symbol is read from an input that has it as a size or a stride, or
   * takes the only value in its range. */
  const int64_t* symbols;
  size_t symbol_count;
  const kfuse_tensor* inputs;
  size_t input_count;
  const kfuse_tensor* outputs;
  size_t output_count;
  void* workspace;
  size_t workspace_bytes;
  void* stream;
  const kfuse_framework* framework;
} kfuse_run_arguments;

/* Checks every guard, and that the outputs and the workspace overlap nothing, and runs the plan.
 * For an output of UPDATED storage, give the tensor of the input that it updates. */
KFUSE_API kfuse_error* kfuse_run(const kfuse_executable* executable,
                                 const kfuse_run_arguments* arguments);

/* The bytes of workspace that kfuse_run needs for the symbols and the inputs in `arguments`. */
KFUSE_API kfuse_error* kfuse_plan_workspace_bytes(const kfuse_plan* plan,
                                                  const kfuse_run_arguments* arguments,
                                                  size_t* bytes);

/* The fast path, for a caller that vouches for dtypes, shapes, strides and overlap. `words` holds
 * each symbol's value, each input's address, each output's address, and the workspace's address.
 * It checks the symbols' ranges and the addresses' alignment. */
KFUSE_API kfuse_error* kfuse_run_packed(const kfuse_executable* executable, const int64_t* words,
                                        void* stream, const kfuse_framework* framework);

/* A kernel skips an access whose index is out of range, and the run's outputs then mean nothing. On
 * "sim" that run fails with KFUSE_OUT_OF_RANGE. On "cuda", once the kernel has finished, the next
 * run of the executable or call of this function fails so, once. Neither waits for the GPU. */
KFUSE_API kfuse_error* kfuse_executable_check(const kfuse_executable* executable);

/* ---- Models ---------------------------------------------------------------------------------- */

/* A graph, and the weights that are the last of its inputs. */
typedef struct kfuse_model kfuse_model;

/* Reads any file that `kfuse compile` takes. Weights that lie in other files are read only when a
 * session loads a plan. */
KFUSE_API kfuse_error* kfuse_model_open(const char* path, kfuse_model** model);
/* The same, as if the file at `path`, which need not exist, held these bytes. */
KFUSE_API kfuse_error* kfuse_model_parse(const void* bytes, size_t size, const char* path,
                                         kfuse_model** model);
KFUSE_API void kfuse_model_destroy(kfuse_model* model);

/* What to compile. */
KFUSE_API kfuse_error* kfuse_model_graph(const kfuse_model* model, int32_t format,
                                         kfuse_bytes** graph);
/* How many of the graph's inputs are not weights. */
KFUSE_API size_t kfuse_model_input_count(const kfuse_model* model);
/* 1 if the value of that input of an ONNX model sets a shape or an axis, and else 0. The graph of
 * such a model does not compile, and a session compiles it for each value. */
KFUSE_API int32_t kfuse_model_needs_value(const kfuse_model* model, size_t input);

/* A model's plans and weights on a device, for a caller whose tensors are in host memory. */
typedef struct kfuse_session kfuse_session;

/* `options` names a `device`, and its `format` is ignored. The session compiles when it first runs,
 * and one plan then serves all sizes. It compiles again for a new value of an input that sets a
 * shape or an axis, and for new sizes if no one plan serves them all. It keeps eight plans. */
KFUSE_API kfuse_error* kfuse_session_open(const kfuse_model* model, kfuse_client* client,
                                          const kfuse_compile_options* options,
                                          kfuse_session** session);
/* A session that needs no server. `plan` is from the model's graph, and has no external step. */
KFUSE_API kfuse_error* kfuse_session_create(const kfuse_model* model, const kfuse_plan* plan,
                                            const char* device, kfuse_session** session);
/* As kfuse_executable_destroy. */
KFUSE_API void kfuse_session_destroy(kfuse_session* session);

/* The plan that would run these inputs, compiled now if need be. With none, that for all inputs. */
KFUSE_API kfuse_error* kfuse_session_plan(const kfuse_session* session, const kfuse_tensor* inputs,
                                          size_t input_count, kfuse_plan** plan);

typedef struct kfuse_results kfuse_results;

/* Copies the inputs that are not weights to the device, runs the plan, waits, and copies the
 * outputs back. Addresses are the host's on any device, and no stride is negative. Symbols are read
 * from the inputs. */
KFUSE_API kfuse_error* kfuse_session_run(const kfuse_session* session, const kfuse_tensor* inputs,
                                         size_t input_count, kfuse_results** results);

/* One for each of the graph's outputs: row-major with no gaps, and with NULL for its strides. They
 * last as long as the results. */
KFUSE_API const kfuse_tensor* kfuse_results_tensors(const kfuse_results* results);
KFUSE_API void kfuse_results_destroy(kfuse_results* results);

/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
