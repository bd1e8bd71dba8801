package MasterHA::Process::Freeze;
use v5.26;
use warnings;
use experimental 'signatures';

# A process that was stopped has missed what happened meanwhile, however short that was.

use Exporter 'import';
use MasterHA::Node::Clock qw(now);

our @EXPORT_OK = qw(notice_freezes was_frozen_since);

my $thawed_at;

# For the rest of this process's life, so that no hand-over between its parts goes unwatched.
sub notice_freezes () {
    $SIG{CONT} = sub (@) { $thawed_at = now() };    ## no critic (RequireLocalizedPunctuationVars)
    return;
}

# Takes a reading of now().
sub was_frozen_since ($time) {
    return defined $thawed_at && $thawed_at >= $time;
}

1;
