#include "clients/client/client.h"

#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <nlohmann/json.hpp>

#include "clients/client/local_cache.h"
#include "kfuse/v1/plan.pb.h"
#include "proto/plan_format.h"
#include "support/descriptor.h"
#include "tests/server/harness.h"
#include "tests/testing.h"

namespace kfuse::testing {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;

// Sets a variable, and unsets it at the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

// A loopback port that is the test's own, and refuses connections.
struct ClosedPort {
  ClosedPort() {
    sockaddr_in name{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof name;
    REQUIRE(bind(socket.number(), reinterpret_cast<sockaddr*>(&name), size) == 0);
    REQUIRE(getsockname(socket.number(), reinterpret_cast<sockaddr*>(&name), &size) == 0);
    address = fmt::format("127.0.0.1:{}", ntohs(name.sin_port));
  }

  Descriptor socket{::socket(AF_INET, SOCK_STREAM, 0)};
  std::string address;
};

TEST_CASE("the summary counts steps and lists kernels") {
  constexpr const char* kPlan = R"pb(
    key: "abc"
    arch: "sm_90"
    kernels { name: "k" registers: 32 spill_bytes: 8 shared_bytes: 128 }
    steps:
    [ { launch {} }
      , { launch {} }
      , { launch {} }
      , { memset {} }
      , { external {} }
      , { external {} }]
  )pb";
  v1::Plan plan;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(kPlan, &plan));
  CHECK(summary_json(plan, false, 1).dump() ==
        R"({"key":"abc","arch":"sm_90","cache":"miss","nvrtc_compiles":1,)"
        R"("steps":{"kernel":3,"memset":1,"memcpy":0,"library":0,"external":2},)"
        R"("kernels":[{"name":"k","registers":32,"spill_bytes":8,"shared_bytes":128}]})");
  CHECK(summary_json({}, true, 0)["cache"].dump() == R"("hit")");
  CHECK(summary_json({}, true, 0)["kernels"].dump() == "[]");
}

TEST_CASE("an unreachable server is named, and found once it is up") {
  const ClosedPort port;
  const ScopedVariable few_retries("KFUSE_TIMEOUT", "1");
  const ScopedVariable no_local_cache("KFUSE_LOCAL_CACHE", "0");
  check_error(Client(port.address).capabilities(), StatusCode::kUnavailable, port.address);

  const TemporaryFolder folder;
  const std::string address = "unix:" + (folder / "socket").string();
  const ScopedVariable named("KFUSE_SERVER", address);
  const Client client;
  check_error(client.compile(tanh_request()), StatusCode::kUnavailable, address);
  const ServerProcess server(folder.path(), address);
  REQUIRE(server.address() == address);
  require_ok(client.capabilities().status());
}

TEST_CASE("a peer that accepts and stays silent is unreachable") {
  const ClosedPort port;
  REQUIRE(listen(port.socket.number(), 1) == 0);
  check_error(Client(port.address, {.timeout_seconds = 0.5}).capabilities(),
              StatusCode::kUnavailable, "connecting timed out");
  check_error(Client(port.address).capabilities(), StatusCode::kUnavailable, "an earlier call");
}

TEST_CASE("loopback is not sent through a proxy") {
  const TemporaryFolder folder;
  const ServerProcess server(folder.path());
  const ClosedPort port;
  const ScopedVariable proxy("grpc_proxy", "http://" + port.address);
  const ScopedVariable exceptions("no_grpc_proxy", "");
  require_ok(Client(server.address()).capabilities().status());
}

TEST_CASE("a request may pass gRPC's usual 4 MiB") {
  const TemporaryFolder folder;
  const ServerProcess server(folder.path());
  check_error(Client(server.address()).fetch(std::string(8 << 20, 'x')),
              StatusCode::kInvalidArgument, "hexadecimal");
}

TEST_CASE("a local entry that the runtime would refuse is replaced") {
  const TemporaryFolder folder;
  const ScopedVariable cache("KFUSE_CACHE_DIR", folder / "local");
  const ScopedVariable use("KFUSE_LOCAL_CACHE", "1");
  const ServerProcess server(folder / "server");
  const Client client(server.address());
  const std::string good = value_of(client.compile(tanh_request())).plan();
  v1::CompileRequest as_sent = tanh_request();
  as_sent.add_plan_versions(1);
  const LocalEntry entry(value_of(read_client_settings(server.address(), {})), as_sent);
  REQUIRE((entry.get(std::nullopt).value().bytes == good));

  v1::Plan plan = value_of(open_plan(good));
  plan.clear_checksum();
  plan.set_outputs(0, 99);
  entry.put(value_of(client.capabilities()).build(), seal_plan(plan), true);
  REQUIRE((entry.get(std::nullopt).value().bytes != good));
  CHECK((value_of(client.compile(tanh_request())).plan() == good));
  CHECK((entry.get(std::nullopt).value().bytes == good));
}

TEST_CASE("a forked child is refused, and leaves its parent's connection whole") {
  const TemporaryFolder folder;
  const std::string address = "unix:" + (folder / "socket").string();
  const ServerProcess server(folder.path(), address);
  auto client = std::make_unique<Client>(server.address());
  require_ok(client->capabilities().status());
  fs::remove(folder / "socket");  // So that the parent cannot connect anew.

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool refused = absl::IsFailedPrecondition(client->capabilities().status()) &&
                         absl::IsFailedPrecondition(Client(address).fetch("").status());
    client.reset();
    _exit(refused ? 0 : 1);
  }
  CHECK(reap(child) == "exit status 0");
  require_ok(client->capabilities().status());
}

// Gives each test private servers of its own, and stops those that are left.
struct PrivateFixture {
  ~PrivateFixture() {  // NOLINT(bugprone-exception-escape)
    for (const pid_t server : servers()) kill(server, SIGKILL);
  }

  std::vector<fs::path> meeting_folders() const {
    std::error_code missing;
    return {fs::directory_iterator(folder / fmt::format("kfuse-{}", geteuid()), missing), {}};
  }

  std::vector<pid_t> servers() const {
    std::vector<pid_t> found;
    for (const fs::path& meeting_folder : meeting_folders()) {
      sockaddr_un name{.sun_family = AF_UNIX};
      (meeting_folder / "socket").native().copy(name.sun_path, sizeof name.sun_path - 1);
      const Descriptor probe(socket(AF_UNIX, SOCK_STREAM, 0));
      if (connect(probe.number(), reinterpret_cast<sockaddr*>(&name), sizeof name) != 0) continue;
      ucred peer{};
      socklen_t size = sizeof peer;
      if (getsockopt(probe.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0) {
        found.push_back(peer.pid);
      }
    }
    return found;
  }

  TemporaryFolder folder;
  ScopedVariable no_server{"KFUSE_SERVER", ""};
  ScopedVariable temporary{"TMPDIR", folder.path()};
  ScopedVariable cache{"KFUSE_CACHE_DIR", folder / "cache"};
};

TEST_CASE_METHOD(PrivateFixture, "processes share one private server, which ends after the last") {
  std::list<ChildProcess> clients;
  for (int i = 0; i < 8; ++i) clients.emplace_back(Command{KFUSE_IDLE_CLIENT, {"idle_client"}});
  for (const ChildProcess& client : clients) CHECK(client.await_line("status: ") == "OK");
  REQUIRE(meeting_folders().size() == 1);
  const fs::path meeting_folder = meeting_folders()[0];
  CHECK(fs::status(meeting_folder).permissions() == fs::perms::owner_all);
  CHECK(!fs::exists(meeting_folder / "previous.log"));
  const pid_t server = servers().at(0);

  while (clients.size() > 1) clients.pop_front();
  sleep(3);  // Longer than it lingers.
  CHECK(servers() == std::vector{server});

  clients.clear();
  CHECK(eventually([&] { return !is_running(server); }));
  CHECK(!fs::exists(meeting_folder / "socket"));
  CHECK(text_of_file(meeting_folder / "server.log").ends_with("stopping\n"));
}

TEST_CASE_METHOD(PrivateFixture, "the private server's path may hold what a URI reserves") {
  const ScopedVariable odd{"TMPDIR", folder / "%41#?"};
  require_ok(Client().capabilities().status());
  CHECK(fs::exists(folder / "%41#?"));
}

TEST_CASE_METHOD(PrivateFixture, "a private server that died is started again, with its cache") {
  const Client client;
  CHECK(!value_of(client.compile(tanh_request())).cache_hit());
  const pid_t first = servers().at(0);
  kill(first, SIGKILL);  // The next call may meet it dying or dead.
  CHECK(value_of(client.compile(tanh_request())).cache_hit());
  CHECK(servers().at(0) != first);
}

TEST_CASE_METHOD(PrivateFixture, "a private server takes nothing of its client's") {
  const Descriptor inheritable(creat((folder / "file").c_str(), S_IRWXU));
  require_ok(Client().capabilities().status());
  CHECK(running_children(getpid()).empty());
  const pid_t server = servers().at(0);
  CHECK(getsid(server) != getsid(0));
  const fs::path descriptors = fmt::format("/proc/{}/fd", server);
  CHECK(fs::read_symlink(descriptors / "0") == "/dev/null");
  CHECK(fs::read_symlink(descriptors / "1").filename() == "server.log");
  CHECK(fs::read_symlink(descriptors / "2").filename() == "server.log");
  for (const fs::directory_entry& descriptor : fs::directory_iterator(descriptors)) {
    std::error_code closed;
    CHECK(fs::read_symlink(descriptor, closed).filename() != "file");
  }
}

TEST_CASE_METHOD(PrivateFixture, "each cache folder has one private server, however it is spelt") {
  const auto servers_after_using = [&](const std::string& name) {
    const ScopedVariable other("KFUSE_CACHE_DIR", folder / name);
    require_ok(Client().capabilities().status());
    return meeting_folders().size();
  };
  CHECK(servers_after_using("a") == 1);
  CHECK(servers_after_using("./a/") == 1);
  CHECK(servers_after_using("b") == 2);
}

TEST_CASE_METHOD(PrivateFixture, "a private server that cannot start says why") {
  PrivateServerOptions options;
  std::string reason;
  SECTION("no program") {
    options.program = folder / "missing";
    reason = "missing\": No such file";
  }
  SECTION("no NVRTC") {
    options.nvrtc = folder / "missing.so";
    reason = "cannot start a private kfuse server: cannot load NVRTC";
  }
  SECTION("a cache folder that others can write") {
    fs::create_directory(folder / "cache");
    fs::permissions(folder / "cache", fs::perms::all);
    reason = "cache\": others can write to it";
  }
  SECTION("a link in place of the socket's folder") {
    fs::create_directory_symlink(folder.path(), folder / fmt::format("kfuse-{}", geteuid()));
    reason = "Not a directory";
  }
  check_error(Client("", {.private_server = options}).capabilities(), StatusCode::kUnavailable,
              reason);
}

}  // namespace
}  // namespace kfuse::testing
