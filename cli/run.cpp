// `lamina run`, on one set of files or on many.

#include <algorithm>
#include <set>
#include <span>

#include "collection.h"
#include "files.h"
#include "job.h"
#include "messages.h"
#include "progress.h"
#include "report_files.h"

namespace lamina::cli {
namespace {

namespace fs = std::filesystem;

void run_once(const Job& job, const Request& request) {
  std::optional<Destination> destination;
  if (request.output) {
    destination.emplace(*request.output, job.outputs());
    for (const auto& [name, file] : destination->files()) {
      if (is_present(file)) {
        check_written_file(request, "-o", file);
      }
    }
  }
  const Material material = job.read(request, destination ? &*destination : nullptr);
  const RunResult result = job.conclude(job.run(material), material, request.output);
  for (const auto& [name, file] : result.files) {
    remark("wrote {} to {}", describe(info_of(name, result.outputs.at(name))), file);
  }
  report_run(result, request.style);
}

/// `-o` for many items: a folder, or a path whose last part has a * for each item's name.
class OutputPattern {
 public:
  explicit OutputPattern(const fs::path& text) : folder_(text) {
    const std::string last = text.filename();
    if (const std::size_t star = last.find('*'); star != std::string::npos) {
      folder_ = text.has_parent_path() ? text.parent_path() : ".";
      prefix_ = last.substr(0, star);
      suffix_ = last.substr(star + 1);
      has_star_ = true;
    }
  }

  const fs::path& folder() const { return folder_; }
  bool has_star() const { return has_star_; }

  /// Refuses what no item could be written to, and makes the folder.
  void prepare(const std::vector<ValueInfo>& outputs) {
    const bool is_file = !is_present(folder_) && folder_.has_extension();
    if (folder_.empty() || folder_ == "-" || (is_file && !has_star_)) {
      refuse("-o {}: many inputs need a folder such as out/, or a pattern such as 'out/*.png'",
             folder_.string());
    }
    check_writable_folder(folder_);
    if (suffix_.empty()) {
      suffix_ = outputs.size() == 1 && !outputs[0].sequence ? ".npy" : "/";
    }
    Destination::check_format(path_for("*"));
    fs::create_directories(folder_);
  }

  fs::path path_for(const fs::path& name) const {
    return folder_ / name.parent_path() / (prefix_ + name.filename().string() + suffix_);
  }

 private:
  fs::path folder_;
  std::string prefix_;
  std::string suffix_;
  bool has_star_ = false;
};

/// Takes items a batch at a time. A bad one is named, and the rest go on.
class ManyRuns {
 public:
  ManyRuns(const Job& job, Request request, std::span<const Item> items,
           const OutputPattern* pattern)
      : job_(job),
        request_(std::move(request)),
        items_(items),
        pattern_(pattern),
        progress_(items.size()) {
    if (pattern != nullptr) {
      destination_.emplace(pattern->path_for("*"), job.outputs());
      refuse_to_replace();
    }
  }

  void run() {
    for (std::size_t done = 0; done < items_.size();) {
      const std::size_t count = std::min<std::size_t>(request_.batch, items_.size() - done);
      run_batch(items_.subspan(done, count));
      done += count;
      progress_.show(done, failed_);
    }
    report_.finish();
    remark("ran {} of {} in {:.1f} s", items_.size() - failed_, items_.size(), progress_.seconds());
    if (is_unable_) {
      throw Unsupported(fmt::format("{} of {} failed", failed_, items_.size()));
    }
    if (failed_ > 0) {
      refuse("{} of {} failed", failed_, items_.size());
    }
  }

 private:
  struct Entry {
    const Item& item;
    std::optional<Material> material;
    std::optional<Named<Tensor>> outputs;
    std::string fault;
  };

  void refuse_to_replace() const {
    std::error_code ignored;
    std::set<fs::path> inputs;
    for (const Item& item : items_) {
      for (const std::string& file : item.files) {
        const std::size_t start = named_input(file, job_.session().inputs())->name.size() + 1;
        inputs.insert(fs::canonical(file.substr(start), ignored));
      }
    }
    for (const Item& item : items_) {
      const fs::path path = pattern_->path_for(item.name);
      if (!is_present(path)) {
        continue;
      }
      for (const Destination destination(path, job_.outputs());
           const auto& [name, file] : destination.files()) {
        if (is_present(file) && inputs.contains(fs::canonical(file, ignored))) {
          refuse("-o would replace the input \"{}\"; name another folder", file);
        }
      }
    }
  }

  /// Notes what goes wrong as the entry's fault. That of the model ends the command.
  void attempt(Entry& entry, const std::function<void()>& work) {
    const RemarkSubject subject(entry.item.path);
    try {
      if (entry.fault.empty()) {
        work();
      }
    } catch (const InvalidModel&) {
      throw;
    } catch (const Unsupported& error) {
      entry.fault = error.what();
      is_unable_ = true;
    } catch (const DeviceError& error) {
      entry.fault = error.what();
      is_unable_ = true;
    } catch (const std::exception& error) {
      entry.fault = error.what();
    }
  }

  void read(Entry& entry) {
    request_.inputs.files = entry.item.files;
    entry.material = job_.read(request_, destination_ ? &*destination_ : nullptr);
    request_.is_repeat = true;
  }

  /// Leaves them without outputs if one is at fault; alone, each then tells whether it is.
  void run_together(std::vector<Entry>& entries) const {
    std::vector<Entry*> members;
    std::vector<Stream> streams;
    std::vector<Feeds> feeds;
    try {
      for (Entry& entry : entries) {
        if (entry.fault.empty()) {
          members.push_back(&entry);
          streams.push_back(job_.session().stream(feeds_of(entry.material->initial)));
          feeds.push_back(feeds_of(entry.material->frames));
        }
      }
      std::vector<Stream*> pointers(streams.size());
      std::ranges::transform(streams, pointers.begin(), [](Stream& stream) { return &stream; });
      std::vector<Named<Tensor>> results = job_.session().run_streams(pointers, feeds);
      for (std::size_t index = 0; index < members.size(); ++index) {
        members[index]->outputs = std::move(results[index]);
      }
    } catch (const Error&) {
      return;
    }
  }

  void conclude(Entry& entry) {
    const Named<Tensor> outputs = entry.outputs ? *entry.outputs : job_.run(*entry.material);
    std::optional<std::string> path;
    if (pattern_ != nullptr) {
      path = pattern_->path_for(entry.item.name);
      fs::create_directories(pattern_->folder() / entry.item.name.parent_path());
    }
    const RunResult result = job_.conclude(outputs, *entry.material, path);
    progress_.hide();
    report_.add(entry.item.path, result);
  }

  void run_batch(std::span<const Item> items) {
    std::vector<Entry> entries;
    entries.reserve(items.size());
    for (const Item& item : items) {
      Entry& entry = entries.emplace_back(Entry{.item = item, .fault = item.fault});
      attempt(entry, [&] { read(entry); });
    }
    if (!request_.frame) {
      run_together(entries);
    }
    for (Entry& entry : entries) {
      attempt(entry, [&] { conclude(entry); });
      if (!entry.fault.empty()) {
        ++failed_;
        const std::string quoted = fmt::format("\"{}\"", entry.item.path);
        const bool names_it = entry.fault.find(quoted) != std::string::npos;
        remark("error: {}{}", names_it ? "" : quoted + ": ", entry.fault);
        report_.add_failure(entry.item.path, entry.fault);
      }
    }
  }

  const Job& job_;
  /// With the files of the item that is being read.
  Request request_;
  std::span<const Item> items_;
  const OutputPattern* pattern_;
  std::optional<Destination> destination_;
  Progress progress_;
  ManyRunsReport report_{request_.style};
  std::size_t failed_ = 0;
  bool is_unable_ = false;
};

}  // namespace

void run(const Request& request) {
  const Job job(request);
  std::optional<OutputPattern> pattern;
  if (request.output) {
    pattern.emplace(*request.output);
  }
  const std::optional<std::vector<Item>> items =
      collect_items(request.inputs.files, job.session().stream().inputs(), job.session().inputs(),
                    pattern ? pattern->folder() : fs::path(), pattern && pattern->has_star());
  if (!items) {
    run_once(job, request);
    return;
  }
  if (pattern) {
    pattern->prepare(job.outputs());
  }
  ManyRuns(job, request, *items, pattern ? &*pattern : nullptr).run();
}

}  // namespace lamina::cli
