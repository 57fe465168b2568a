// Values as people type them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace perf_shim {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::string_view without_quotes(std::string_view text);
std::string replaced(std::string_view text, std::string_view from, std::string_view to);
// Takes all up to the next `divider` off `text`, and that too.
std::string_view take_item(std::string_view& text, char divider);
std::vector<std::string> split_list(std::string_view text);   // at commas; no item is empty
std::vector<std::string> split_words(std::string_view text);  // at spaces too

// Each gives nothing unless the whole text is such a value and is not negative.
std::optional<double> parse_number(std::string_view text);
std::optional<double> parse_whole(std::string_view text);
std::optional<double> parse_bytes(std::string_view text);  // K, KB and KiB are all 1024
std::optional<double> parse_ns(std::string_view text);     // only zero may lack a unit
// 10Gbit, 10 Gb/s, 10Gbps or 1.25GB/s. G is 10^9 here, as on a link; GiB/s is binary.
std::optional<double> parse_bytes_per_ns(std::string_view text);
std::optional<bool> parse_yes_no(std::string_view text);

}  // namespace perf_shim
