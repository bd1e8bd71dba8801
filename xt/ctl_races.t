use v5.26;
use warnings;
use experimental 'signatures';

# masterha_ctl while the cluster changes under it.

use FindBin;
use lib "$FindBin::Bin/../t/lib";
use POSIX qw(mkfifo);
use Test::Cluster;
use Test::Daemon qw(ctl soon);
use Test::More;

needs_root 'a silent host';

# Returns the run once it has asked, and the function that answers.
sub asking ( $cluster, @arguments ) {
    my $fifo = $cluster->dir . "/$arguments[0].fifo";
    mkfifo $fifo, oct 600 or die "mkfifo: $!";
    open my $keys, '+<', $fifo or die "open: $!";
    my @files = ( '--conf=' . $cluster->config_file, '--global_conf=' . $cluster->global_config_file );
    my $run   = $cluster->spawn(
        '/bin/sh',  '-c', 'exec "$@" <"$0"',
        $fifo,      $cluster->program('masterha_ctl'),
        @arguments, @files
    );
    $run->wait_for_log(qr{yes/NO});
    return $run, sub ($answer) { syswrite $keys, "$answer\n"; $run->finish };
}

for my $combination ( usually('mariadb:gtid') ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 4 );
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    $cluster->write_config( default => { ping_interval => 3, auto_repair => 0 }, db4 => { ignore_fail => 1 } );
    $cluster->start_manager('--keep_running');

    subtest "$combination->{name}: a yes that comes late" => sub {
        my ( $run, $answer ) = asking( $cluster, switchover => 'db2' );
        ctl( $cluster, qw(switchover db3 --yes) )->check;
        is $answer->('yes'), 1, 'is refused';
        like $run->stderr, qr/master has changed since the plan was shown/, 'with the reason';
        ok $db3->is_writable, 'and the master stays';
    };

    subtest "$combination->{name}: a second writer beside a silent host" => sub {
        $cluster->silence('db4');
        my $status;
        soon( sub { ( $status = ctl( $cluster, 'status' ) )->stdout =~ /^db4\S* +\w+ +down/m } );
        note $status->exit, $status->stdout;
        $db1->sql('SET GLOBAL read_only = 0');
        $status = ctl( $cluster, 'status' );
        like $status->exit . $status->stdout, qr/\A3app: Two servers take writes/, 'shows at the first call';
        $db1->sql('SET GLOBAL read_only = 1');
    };

    subtest "$combination->{name}: a master that has just frozen" => sub {
        ok soon( sub { ctl( $cluster, 'status' )->exit == 0 } ), 'all is well';
        $db3->freeze;
        my $status = ctl( $cluster, 'status' );
        like $status->exit . $status->stdout, qr/\A3app: (?:It is unknown who|Nobody) takes writes/, 'is no writer';
    };
}

done_testing;
