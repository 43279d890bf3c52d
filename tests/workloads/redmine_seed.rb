# frozen_string_literal: true

# Fills an empty Redmine with a public project and some dozens of issues with notes.
require "/usr/share/redmine/config/environment"

ActionMailer::Base.perform_deliveries = false
ActiveJob::Base.queue_adapter = :test
Setting.login_required = "0"
User.current = admin = User.where(admin: true).first
Redmine::DefaultData::Loader.load("en") if Tracker.none?
project = Project.create!(name: "Demo", identifier: "demo", is_public: true, trackers: Tracker.all.to_a,
                          enabled_module_names: %w[issue_tracking gantt calendar])
Project.transaction do
  60.times do |number|
    issue = Issue.create!(project: project, tracker: Tracker.first, author: admin, subject: "Task #{number}",
                          description: "A *description* that refers to ##{number}.\n\n" * 5,
                          start_date: Date.today - number % 20, due_date: Date.today + number % 30)
    3.times do |note|
      Journal.create!(journalized: issue, user: admin, notes: "Note #{note}, with _emphasis_ and @code@.", notify: false)
    end
  end
end
