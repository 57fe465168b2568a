#include <atomic>
#include <cstdlib>

#include "support/fixture.hpp"

// libmlx5 takes its choice of doorbell page from a variable, which the self-test has to give it.
TEST_CASE("opening a device leaves another thread's environment alone", "[environment]") {
  // Made beforehand, since only replacing a value is safe beside another thread's getenv.
  REQUIRE(setenv("GENERATION", "0", 1) == 0);
  REQUIRE(unsetenv("MLX5_SHUT_UP_BF") == 0);
  std::atomic<int> generation = 0;
  int undone = 0;
  int foreign_variables = 0;
  std::jthread setter([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::string value = std::to_string(++generation);
      setenv("GENERATION", value.c_str(), 1);
      Fixture::pause(1);
      undone += value != std::getenv("GENERATION") ? 1 : 0;
      foreign_variables += std::getenv("MLX5_SHUT_UP_BF") != nullptr ? 1 : 0;
    }
  });
  while (generation == 0) Fixture::pause(1);

  const Fixture fixture;
  const auto connection = fixture.connect();
  fixture.write(connection, 1, Fixture::large_bytes);
  CHECK(Fixture::succeeds(fixture.cq.get(), 1));
  setter.request_stop();
  setter.join();
  CHECK(undone == 0);
  CHECK(foreign_variables == 0);
}
