# frozen_string_literal: true

require_relative "support/checkpoints"
require_relative "support/recording"

# However a Ruby was built, loaded or deployed, its frames are those that it reports itself.
class BuildsTest < RecordingTest
  include Checkpoints

  IN_A_THREAD = "Thread.new { Thread.current.name = 'worker'; Fiber.new { spin 0.03 }.resume }.join"

  def assert_profiles(ruby, *command, options: [])
    assert_frame_kinds record(*options, "--", *command, "--disable-gems", workload("frame_kinds.rb")).profile, ruby
    spinning = record(*options, "--", *command, *code(IN_A_THREAD)).profile.select { _1.include?("Object#spin") }
    assert_equal [["worker", ["block (2 levels) in <main>", "Fiber#resume", "block in <main>"]]],
                 spinning.map { [_1.labels["thread"], _1.names.last(3)] }.uniq
  end

  # A preloaded library stands in for the one of the same soname.
  def with_libruby(ruby)
    copy = scratch("libruby.so")
    FileUtils.cp(ruby.libruby, copy)
    yield copy
    ["env", "LD_PRELOAD=#{copy}", "LD_LIBRARY_PATH=#{File.dirname(ruby.libruby)}", ruby.path]
  end

  def calling_itself(version, ruby)
    with_libruby(ruby) { File.binwrite(_1, File.binread(_1).gsub("#{ruby.version}\0", "#{version}\0")) }
  end

  def layout(ruby, changes)
    row = JSON.parse(File.read("#{ROOT}/layouts/#{ruby.version[/\d+\.\d+/]}.json"))
    script("layout.json", JSON.generate(row.merge(changes.is_a?(Proc) ? changes[row] : changes)))
  end

  on Rubies::PLAIN, "fully stripped" do |ruby|
    command = with_libruby(ruby) { execute!("strip", "--strip-all", _1) }
    assert_includes execute!(*command, "--disable-gems", "-e", "puts File.read('/proc/self/maps')").out, scratch("libruby.so")
    assert_profiles ruby, *command
  end

  on(Rubies::BUILT, "another build") { assert_profiles _1, _1.path }

  on(Rubies::SYSTEM, "no ASLR") { assert_profiles _1, "setarch", "-R", _1.path }

  on Rubies::SYSTEM, "jemalloc" do |ruby|
    jemalloc = needs(Dir["/usr/lib/*/libjemalloc.so.2"].first, "libjemalloc2 is not installed")
    assert_profiles ruby, "env", "LD_PRELOAD=#{jemalloc}", ruby.path
  end

  on Rubies::BUILT.first, "a renamed executable" do |ruby|
    FileUtils.cp(ruby.path, scratch("server"))
    assert_profiles ruby, scratch("server")
  end

  on Rubies::ERAS, "loaded with dlopen" do |ruby|
    # The first sample after a dlopen is what tells of it.
    assert_profiles ruby, compile("dlopen_host.c", "-ldl"), ruby.libruby, "-r", script("pause.rb", "sleep 0.05")
  end

  on(Rubies::RUBY_34, "a newer patch release") { assert_profiles _1, *calling_itself("3.4.9", _1) }

  on Rubies::RUBY_34, "an unknown version needs a layout" do |ruby|
    command = calling_itself("4.7.0", ruby)
    pid = start_ready(*command, *code(SPINNER))
    assert_refused rbpf("record", "-p", pid), 1, /Ruby 4\.7\.0 is not supported; .*--layout/
    assert_match(/^FAIL +process .*4\.7\.0 is not supported/, rbpf("doctor", "-p", pid).out)
    stop pid
    assert_match(/warning: .*4\.7\.0 is not supported/, record("--", *command, *code("spin 0.01")).err)
    assert_profiles ruby, *command, options: ["--layout", layout(ruby, "version" => "4.7")]
  end

  on Rubies::ERAS, "a wrong layout is refused" do |ruby|
    pid = start_ready(*ruby.command, *code("def outer; 3.times { GC.start(full_mark: false) }; [1].each_index { #{SPINNER} }; end; outer"))
    %w[frame_size frame_iseq frame_ep ec_cfp ec_thread thread_vm iseq_body body_bytecode body_path body_label
       body_lines body_line_index entry_definition entry_owner definition_id definition_iseq
       class_extension major_count_before_count].each do |key|
      wrong = layout(ruby, ->(row) { { key => row[key] + (key.match?(/owner|major/) ? -8 : 8) } })
      result = rbpf("record", "-p", pid, "-d", 0.05, "--layout", wrong)
      assert_match(/\Arbpf: error: .*the layout for Ruby .* does not fit.*; .*generate-layout/, result.err, key)
      assert_equal 1, result.status
    end
  end

  def test_a_layout_file_as_people_save_it
    pid = start_spinner
    text = File.read(layout(Rubies::SYSTEM, {}))
    assert_spinner record("-p", pid, "-d", 0.1, "--layout", script("saved.json", "\uFEFF#{text.gsub(",", ",\r\n")}\r\n")).profile
    { text[0, 200] => /not a JSON object/, text.sub('"frame_ep"', '"x"') => /needs "frame_ep"/,
      text.sub(/"frame_size":\d+/, '"frame_size":0') => /"frame_size"/ }.each do |broken, cause|
      assert_refused rbpf("record", "-p", pid, "--layout", script("broken.json", broken)), 1, cause
    end
  end

  on Rubies::PLAIN.first(4), "the generator makes the built-in layout" do |ruby|
    headers = execute!(ruby.path, "-e", 'puts RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir")').out.split
    needs Dir["#{headers[1]}/rb_mjit_min_header*"].any?, "Ruby #{ruby.version} installs none of its VM's headers"
    assert_equal File.read("#{ROOT}/layouts/#{ruby.version[/\d+\.\d+/]}.json"), execute!("#{ROOT}/scripts/generate-layout", *headers).out
  end

  on Rubies::SYSTEM, "files that a deploy has replaced or deleted" do |ruby|
    command = with_libruby(ruby) { FileUtils.cp(ruby.path, scratch("ruby")) }
    pid = start_ready(*command[0..-2], scratch("ruby"), *code(SPINNER))
    File.delete(scratch("ruby"))
    File.rename(script("new", "something else"), scratch("libruby.so"))
    assert_spinner record("-p", pid, "-d", 0.2).profile
  end

  on Rubies::SYSTEM, "a target in its own namespaces" do |ruby|
    inside = "mount -t tmpfs none /mnt && cp #{ruby.libruby} /mnt/libruby.so && LD_PRELOAD=/mnt/libruby.so exec \"$@\""
    outer = start_ready("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "sh", "-c", inside, "sh", ruby.path, *code(SPINNER))
    pid = File.read("/proc/#{outer}/task/#{outer}/children").to_i
    profile = record("-p", pid, "-d", 0.2).profile
    assert_spinner profile
    assert_equal [[pid, pid]], profile.samples.map { _1.labels.values_at("pid", "tid") }.uniq
  end

  on Rubies::SYSTEM, "rbpf in a PID namespace" do |ruby|
    program = code("Process.wait(fork { Thread.new { puts $$, File.readlink('/proc/thread-self')[/\\d+$/]; spin 0.1 }.join })")
    result = execute!("unshare", "--pid", "--fork", "--mount-proc", RBPF, *record_options, "--", ruby.path, *program)
    ids = recorded.profile.select { _1.include?("Object#spin") }.map { _1.labels.values_at("pid", "tid") }.uniq
    assert_equal [result.out.split.map(&:to_i)], ids
    assert_refused execute("unshare", "--pid", "--fork", RBPF, "record", "--", "true"), 1, %r{/proc does not show}
  end
end
