use v5.26;
use warnings;

# The lease must never stop a healthy master: not in an hour with every core busy, nor on links that lose a tenth of
# their packets. MASTERHA_SOAK_SECONDS shortens the hour, which is shared among the servers and the loads.

use FindBin;
use lib "$FindBin::Bin/../t/lib", "$FindBin::Bin/../lib", "$FindBin::Bin/../node/lib";
use POSIX         ();
use Test::Cluster qw(eventually);
use Test::More;

use constant LOSS_SECONDS => 30;

needs_root 'losing packets';

my @combinations = usually(qw(mariadb:position mysql-8.4:gtid));
my $share        = ( $ENV{MASTERHA_SOAK_SECONDS} // 3600 ) / @combinations / 2;

sub start_burner {
    my ($seconds) = @_;
    my $pid = fork // die "Cannot fork: $!";
    exec $^X, '-e', 'alarm shift; 1 while 1', POSIX::ceil($seconds) if !$pid;
    return $pid;
}

# For the last third the manager is frozen, so that the replicas alone renew the lease.
sub runs_on {
    my ( $cluster, $manager, $seconds, $name ) = @_;
    my $has_stopped = sub { sleep 1; $cluster->server('db1')->is_frozen };
    my $was_stopped = eventually( $has_stopped, $seconds * 2 / 3 );
    $manager->signal('STOP');
    $was_stopped ||= eventually( $has_stopped, $seconds / 3 );
    $manager->signal('CONT');
    return ok !$was_stopped && $manager->log !~ /stopped by its lease|Master is down/, $name;
}

for my $combination (@combinations) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new(%$combination);
        $cluster->write_config( default => { ping_interval => 1 } );
        my $manager = $cluster->start_manager;
        for my $load ( 'idle', 'under load' ) {
            $cluster->ledger->start( interval => 0.1, on => ['db1'], seconds => $share + 3 * LOSS_SECONDS )
                if $load ne 'idle';
            my @burners = map { start_burner($share) } 1 .. `nproc`;
            runs_on( $cluster, $manager, $share, "$load, with every core busy" );
            waitpid $_, 0 for @burners;

            $cluster->lose_packets( 'db1', [qw(manager db2 db3)], 10 );
            runs_on( $cluster, $manager, LOSS_SECONDS, "$load, with a tenth of the packets lost" );
            $cluster->heal;
        }
        $cluster->is_intact( master => 'db1', replicas => [qw(db2 db3)] );
        note $cluster->ledger->acknowledged . ' acknowledged writes';
    };
}

done_testing;
