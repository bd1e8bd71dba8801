use v5.26;
use warnings;
use experimental 'signatures';

# What a release began, today's code must finish: from its journal, saved logs, mirror and fence file.
# The release comes from git.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(t/lib lib node/lib);
use File::Temp qw(tempdir);
use Test::Cluster;
use Test::Cluster::Util qw(checkout);
use Test::Daemon        qw(ctl ctl_json id_of monitors role_of wait_for_view);
use Test::Failover      qw(crashed_cluster fail_over no_perl_noise standby);
use Test::Interrupt;
use Test::More;
use Test::Rejoin     qw(rejoins);
use Test::Switchover qw(interrupt_at is_under switch_to switches_to);

use constant RELEASE => 'dcbbb8d';    # 1.0

my $release = tempdir( CLEANUP => 1 );
system( 'git', '-C', checkout(), 'archive', "--output=$release/tar", RELEASE ) == 0
    and system( 'tar', '-xf', "$release/tar", '-C', $release ) == 0
    or BAIL_OUT 'This test needs a git clone that has ' . RELEASE;

sub with_release ($work) {
    local $ENV{MASTERHA_TEST_BIN} = "$release/bin";
    return $work->();
}

for my $combination ( one_per_flavor() ) {
    for my $step (qw(rescue_tail commit)) {
        subtest "$combination->{name}: a failover that the release left after $step" => sub {
            my $cluster = crashed_cluster( $combination, fence => 1, default => { mirror_state => 1 } );
            my $killed  = { env => Test::Interrupt::env( step => $step, after => 1 ) };
            is with_release( sub () { fail_over( $cluster, $killed ) } )->exit, 137, 'the release is killed';

            # The last transactions are now only in what it has saved; a standby has that from the mirror alone.
            my ( $db1, @workdir ) = ( $cluster->server('db1'), $step eq 'commit' ? standby($cluster) : () );
            $db1->stop_sshd;
            my $run = fail_over( $cluster, @workdir );
            is $run->exit, 0, 'it is finished' or diag $run->log;
            like $run->log, qr/This run resumed one that was interrupted/, 'from the journal';
            no_perl_noise($run);
            $cluster->is_intact( master => 'db3', replicas => ['db2'] );

            $db1->start_sshd;
            $db1->start;
            ok !$db1->is_writable, 'the fence file holds';
            rejoins( $cluster, 'db1' );
            is_under( $cluster, 'db3' );
        };
    }

    subtest "$combination->{name}: a switchover that the release left after its commit point" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( fence => 1 );
        $cluster->ledger->write(3);
        is with_release( sub () { switch_to( $cluster, 'db2' ) } )->exit, 0, 'the release finishes one';
        my $killed = interrupt_at( commit => ( after => 1 ) );
        is with_release( sub () { switch_to( $cluster, 'db3', $killed ) } )->exit, 137, 'and is killed in the next';
        like switches_to( $cluster, 'db3' )->log, qr/The interrupted switchover is undone/, 'from the journal';
        is_under( $cluster, 'db3' );
        is scalar @{ ctl_json( $cluster, 'history' )->{moves} }, 3, 'the history has all three';
    };

    subtest "$combination->{name}: what the release's running manager knew" => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2 ) = $cluster->servers;
        $cluster->write_config( default => { ping_interval => 0.2 }, db2 => { candidate_master => 1 } );
        my $manager = with_release( sub () { $cluster->start_manager('--keep_running') } );
        $db1->crash;
        monitors( $cluster, $db2 );
        $db1->start;
        $db1->sql('SET GLOBAL read_only = 0');
        my ($alarm) = wait_for_view( $cluster, 'the alarm', sub { @{ $_->{alarms} } } )->{alarms}->@*;
        with_release( sub () { ctl( $cluster, qw(pause --reason=upgrade) )->check } );
        is $manager->signal('TERM')->finish, 0, 'the release stops';

        $manager = $cluster->spawn(qw(masterha_manager --keep_running));
        my $view = wait_for_view(
            $cluster,
            'the new manager',
            sub { $_->{pid} == $manager->pid && ( $_->{writer} // q{} ) eq id_of($db2) }
        );
        is $view->{paused}{reason}, 'upgrade', 'the pause holds';
        is role_of( $view, $db1 ),  'retired', 'the old master is still retired';
        ok( ( grep { $_->{text} eq $alarm->{text} } $view->{alarms}->@* ), 'and its alarm stands' );
        is $manager->signal('TERM')->finish, 0, 'it stops too';
        no_perl_noise($manager);
    };
}

done_testing;
