use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/$_" } qw(../lib ../../lib ../../node/lib);
use MasterHA::Cluster::Applier;
use Test::More;
use Test::Snapshots qw(at channel snapshot);

# When a parallel applier is stopped to learn its position. No real server can be made to wake late, so looks are scripted.

package Scripted {
    sub isa ( $, $ )             { return 1 }                             ## no critic (ProhibitBuiltinHomonyms)
    sub check ($)                { return }
    sub server ($self)           { return $self }
    sub has_few_sessions ($)     { return 0 }
    sub blockers ($self)         { return $self }
    sub of_applier ($)           { return undef }
    sub has_waited (@)           { return }
    sub info (@)                 { return }
    sub workers_are_idle ($self) { return $self->{seen}[-1] =~ /idle/ }

    sub channel ($self) {
        push @{ $self->{seen} }, shift @{ $self->{looks} } // 'done';
        return main::channel_that_is( $self->{seen}[-1] );
    }

    sub run_and_look ( $self, $verb, $ ) {
        push @{ $self->{seen} }, $verb;
        return main::channel_that_is('done');
    }
}

sub channel_that_is ($state) {
    return channel(
        read     => at( 1, 1000 ),
        executed => at( 1, $state eq 'done' ? 1000 : 500 ),
        status   => { Slave_IO_Running => $state =~ /receiving/ ? 'Yes' : 'No' }
    );
}

sub course_of (@looks) {
    my $scripted = bless { looks => \@looks, seen => [] }, 'Scripted';
    MasterHA::Cluster::Applier->new(
        snapshot => snapshot( 2, variables => { slave_parallel_workers => 4 } ),
        map { $_ => $scripted } qw(replication log guard)
    )->reach( 'applying', position => at( 1, 1000 ), may_stop => 1 );
    return join ', ', @{ $scripted->{seen} };
}

is course_of('idle'), 'idle, STOP', 'one that is idle, with nothing arriving, is stopped at once';
is course_of( 'idle and receiving', 'idle' ), 'idle and receiving, idle, STOP',
    'one that has just received its events gets a second look';
is course_of( 'idle and receiving', 'busy', 'busy' ), 'idle and receiving, busy, busy, done',
    'and no STOP if it had only not woken yet';
is course_of( 'busy and receiving', 'idle' ), 'busy and receiving, idle, STOP', 'one that was seen working needs none';

done_testing;
