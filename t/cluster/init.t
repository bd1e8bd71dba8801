use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(slurp spew);

use MasterHA::Config;
use Test::DropIn   qw(add_address host_files);
use Test::Failover qw(no_perl_noise);
use Test::More;

# Day one, as a newcomer has it: each line that masterha_init prints is pasted, and must do its job.

needs_root('Finding replicas by their addresses');

my $PASSWORD = qq{ a"b' ; c #\\\xC3\xA9\$x "};

sub init ( $cluster, $name, @arguments ) {
    my %options = ref $arguments[-1] ? %{ pop @arguments } : ();
    my $dir     = $cluster->dir;
    my $run     = $cluster->run(
        'masterha_init',                           "--conf=$dir/etc/$name.cnf",
        "--workdir=$dir/work",                     '--global_conf=' . $cluster->global_config_file,
        '--ssh_options=' . $cluster->ssh->options, @arguments,
        { conf => 0, env => { MYSQL_PWD => $PASSWORD, %options } }
    );
    note $run->log;
    no_perl_noise($run);
    return $run;
}

sub written ( $cluster, $name ) {
    return MasterHA::Config->load(
        conf        => $cluster->dir . "/etc/$name.cnf",
        global_conf => $cluster->global_config_file
    );
}

sub servers_in ( $cluster, $name ) {
    return join ' ',
        map { $_->hostname . ':' . $_->port . ( $_->multi_tier_slave ? '*' : q{} ) }
        written( $cluster, $name )->servers;
}

sub paste_sql ( $cluster, $text ) {
    my $master = $cluster->server('db1');
    my $quoted = q{'} . $PASSWORD =~ s/(['\\])/\\$1/gr . q{'};
    my $sql    = join q{}, $text =~ /^ +(?:--|GRANT|CREATE USER) .*\n/mg;
    $master->run( qw(mysql --default-character-set=utf8mb4 -u root -S),
        $master->socket, { stdin => $sql =~ s/<a password>/$quoted/r } )->check;
    return $cluster->catch_up;
}

sub shell ( $cluster, $line ) {
    return $cluster->spawn( '/bin/bash', '-c', $line );
}

for my $combination ( usually(qw(mariadb:position mysql-8.4:gtid)) ) {
    subtest $combination->{name} => sub {

        # db3 shares db2's host, on another port, and db4 is a tier below. Only db4 has a report_host, and a wrong one.
        my $cluster = Test::Cluster->new(
            %$combination,
            servers        => 4,
            hosts          => { db3         => 'db2' },
            sources        => { db4         => 'db2' },
            options        => { report_host => undef },
            server_options => { db4         => { report_host => 'db1' } },
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        my $all  = 'db1:3306 db2:3306 db2:3307 db4:3306*';
        my $conf = $cluster->dir . '/etc/app.cnf';

        my $run = init( $cluster, 'app', qw(--host=db4 --user=masterha) );
        is $run->exit, 1, 'without an account';
        ok !-e $conf, 'nothing is written';
        paste_sql( $cluster, $run->stderr );

        my @before = ( host_files($cluster), map { $_->binlog_position } $cluster->servers );
        $run = init(
            $cluster, 'app',
            qw(--host=db4 --user=masterha),
            { MASTERHA_REPL_PASSWORD => $cluster->password('repl') }
        );
        is $run->exit,                    0,    'the account that it printed is enough';
        is servers_in( $cluster, 'app' ), $all, 'all are found from the lowest tier';
        is_deeply [ host_files($cluster), map { $_->binlog_position } $cluster->servers ], \@before,
            'and none is changed';
        is sprintf( '%o', ( stat $conf )[2] & oct 7777 ), '600', 'the config is private';
        my $config = written( $cluster, 'app' );
        is_deeply [ map { $config->first->$_ } qw(password repl_user repl_password) ],
            [ $PASSWORD, 'repl', $cluster->password('repl') ], 'its logins read back';
        is_deeply [ map { $_->master_binlog_dir } $config->servers ], [ map { $_->datadir } $cluster->servers ],
            'binlog directories';
        like $run->stdout,   qr/Nothing will move the clients.*Nobody will be notified/s, 'it says what is left';
        unlike $run->stdout, qr/\Q$PASSWORD\E|repl_password|privileges/,                  'and no more';
        is $run->stderr, q{}, 'there is no log';
        my ($start) = $run->stdout =~ /Start the manager:\n(.*)/;

        my $text = slurp($conf);
        is init( $cluster, 'app', qw(--host=db1 --user=masterha) )->exit, 1,     'a second run';
        is slurp($conf),                                                  $text, 'overwrites nothing';

        add_address( $db1, my $vip = $db1->ip =~ s/\d+\z/200/r . '/24' );
        my $file = spew( $cluster->dir . '/my.cnf', qq{[client]\r\nuser = weak\r\npassword = "x#y"\r\n} );
        $db1->sql(q{CREATE USER weak IDENTIFIED BY 'x#y'});
        $cluster->catch_up;
        my @weak = ( 'weak', '--host=' . $vip =~ s{/.*}{}r, "--defaults-file=$file" );
        $run = init( $cluster, @weak );
        like $run->stderr, qr/lacks privileges.*Nothing was written/s, 'an account that can see nothing';
        paste_sql( $cluster, $run->stderr );
        $run = init( $cluster, @weak );
        is $run->exit,                     0,    'needs one GRANT';
        is servers_in( $cluster, 'weak' ), $all, 'from the master, whose virtual IP stays out of the config';
        like $run->stdout, qr/cannot become a replica.*set repl_password/, 'a missing repl_password is named';

        $db3->stop_io_thread;
        $db1->end_sessions(q{command LIKE 'Binlog Dump%'});
        $db2->stop_io_thread->start_io_thread;
        wait_for 'db2 to reconnect', sub { $db2->is_replicating };
        $run = init( $cluster, 'stopped', qw(--host=db2:3307 --user=masterha) );
        is servers_in( $cluster, 'stopped' ), $all, 'from a replica that its master does not list';
        is $run->exit,                        1,    'which is an error';
        $db3->run( qw(mysql -u root -S),
            $db3->socket, { stdin => $run->stdout =~ /^( +-- in mysql on db2:3307\n.*\n)/m } )->check;
        wait_for 'the pasted START to work', sub { $db3->is_replicating };

        my $manager = shell( $cluster, $start );
        $manager->wait_for_log(qr/succeeded, waiting until MySQL doesn't respond/);
        $cluster->ledger->write(3);
        $cluster->catch_up;
        $db1->crash;
        $manager->wait_for_log(qr/Master failover to db2\S+ completed successfully/);
        $cluster->is_intact(
            master   => 'db2',
            replicas => [qw(db3 db4)],
            name     => 'the manager fails over with that config'
        );

        $run = init( $cluster, 'gone', qw(--host=db1 --user=masterha) );
        like $run->stderr, qr/\Adb1.*cannot connect.*Nothing was written/s, 'a server that is down';
        $manager->signal('TERM')->finish;
    };
}

for my $combination ( usually('mariadb:position') ) {
    subtest "$combination->{name}: other shapes" => sub {

        # db1 and db2 are each other's source. db4 is another cluster's master, and db3 follows it too.
        my %tables =
            $combination->{build} eq 'mysql-5.7'
            ? map { ( "${_}_info_repository" => 'TABLE' ) } qw(master relay_log)
            : ();
        my $cluster = Test::Cluster->new(
            %$combination,
            servers => 4,
            options => \%tables,
            sources => { db1 => 'db2', db4 => undef }
        );
        my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
        my $init = sub ( $name, @hosts ) {
            init(
                $cluster, $name, '--user=mha',
                ( map { "--host=$_" } @hosts ),
                { MYSQL_PWD => $cluster->password('mha') }
            );
        };
        like $init->( alone => 'db4' )->stderr, qr/is no replica, and has none.*Nothing was written/s,
            'a server on its own';

        my $login = sprintf q{MASTER_HOST='db4', MASTER_USER='repl', MASTER_PASSWORD='%s'}, $cluster->password('repl');
        $db3->sql($_)
            for $db3->is_mariadb
            ? ( "CHANGE MASTER 'other' TO $login, MASTER_USE_GTID=no", q{START SLAVE 'other' IO_THREAD} )
            : $db3->build->is_modern ? (
            'CHANGE REPLICATION SOURCE TO ' . $login =~
                s/MASTER/SOURCE/gr . q{, GET_SOURCE_PUBLIC_KEY=1 FOR CHANNEL 'other'},
            q{START REPLICA IO_THREAD FOR CHANNEL 'other'}
            )
            : ( "CHANGE MASTER TO $login FOR CHANNEL 'other'", q{START SLAVE IO_THREAD FOR CHANNEL 'other'} );
        wait_for 'the second channel', sub {
            $db4->value(q{SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'});
        };
        my $connections = sub () { $db4->row(q{SHOW GLOBAL STATUS LIKE 'Connections'})->{Value} };
        my $before      = $connections->();

        like $init->( unsure => 'db3' )->stderr, qr/from db1:3306 and db4:3306[.] Start from the master/, 'two sources';
        is $init->( ring => 'db2' )->exit, 0,                            'from a co-master';
        is servers_in( $cluster, 'ring' ), 'db1:3306 db2:3306 db3:3306', 'the other cluster stays out';
        is $connections->(),               $before,                      'and is not even connected to';

        my $unfit = init(
            $cluster, 'unfit',
            qw(--user=mha --host=db1 --workdir=/dev/null/work),
            { MYSQL_PWD => $cluster->password('mha') }
        );
        like $unfit->stdout, qr/Could fail over now: no.*check again:.*Then start the manager/s,
            'a work dir that cannot be made comes before the start';

        $cluster->partition( 'manager', 'db3', port => 3306 );
        my $run = $init->( walled => qw(db2 db1) );
        is servers_in( $cluster, 'walled' ), 'db1:3306 db2:3306 db3:3306', 'a replica behind a firewall is listed';
        like $run->exit . $run->stdout, qr/\A1.*does not answer at db3.*firewall/s, 'and is an error';
    };
}

done_testing;
