#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Error qw(attempt error_kind);
use MasterHA::Process::Progress;
use MasterHA::Process::StopSignal;
use MasterHA::Report::Log;
use Test::More;

# A wait whose mark never moves. It is given one cause each time it asks, and is done when they have run out.
sub wait_through (@causes) {
    my $progress = MasterHA::Process::Progress->new(
        log           => MasterHA::Report::Log->new,
        guard         => MasterHA::Process::StopSignal->new,
        what          => 'db2: applying',
        stall_seconds => 0.01,
        why_still     => sub ($) { shift @causes },
    );
    my $look = sub () { +{ done => !@causes, mark => 'bin.000001:4' } };
    return attempt { $progress->wait($look) };
}

my $working = { kind => 'working', text => 'a statement' };
my $lock    = { kind => 'row',     text => 'a row lock of connection 7' };

is wait_through( ($working) x 10 ), undef, 'a running statement is progress, for many times the limit';

my $error = wait_through( $working, ($lock) x 10 );
is error_kind($error), 'blocked', 'a lock is not';
like $error, qr/no progress .* at bin.000001:4, waiting for a row lock of connection 7/, 'and is named';

is error_kind( wait_through( (undef) x 10 ) ), 'stall', 'nor is an idle applier';

done_testing;
