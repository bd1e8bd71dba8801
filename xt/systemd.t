use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/lib", "$FindBin::Bin/../t/lib";
use JSON::PP   qw(decode_json);
use List::Util qw(all first max);
use POSIX      ();
use Test::Booted;
use Test::Cluster::Util qw(eventually now slurp spew wait_for);
use Test::More;
use Time::HiRes ();

# Four booted hosts, with Debian's mariadb.service and our packaged units as they come, and nobody to help. No option
# file sets read_only, and the config has no option for the fence. xt/packaging runs this.
plan skip_all => 'Run xt/packaging systemd' if !$ENV{MASTERHA_TEST_DISKS};

use constant { UNIT => 'masterha-manager@app', CONF => '--conf=/etc/masterha/app.cnf', VIP => '10.77.0.100' };

my ( $manager, @hosts, %writer_of, %is_forgiven );
my $LEDGER = "$ENV{MASTERHA_TEST_DISKS}/ledger";

sub set_up () {
    my $password = Test::Booted->PASSWORD;
    Test::Booted->prepare_network;
    Test::Booted::shell( <<~'END' );
        printf '10.77.0.%s\n' '1 db1' '2 db2' '3 db3' '9 manager' >>/etc/hosts
        ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519 && cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
        END
    @hosts   = map { Test::Booted->new( name => "db$_", number => $_ ) } 1 .. 3;
    $manager = Test::Booted->new( name => 'manager', number => 9 );
    unlink $manager->path('/etc/systemd/system/multi-user.target.wants/mariadb.service');
    spew( $_->path('/etc/mysql/mariadb.conf.d/60-cluster.cnf'), <<~"END" ) for @hosts;
        [mariadbd]
        bind-address=0.0.0.0
        server_id=${\ $_->number }
        log_bin=${\ $_->name }-bin
        log_slave_updates=1
        sync_binlog=1
        rpl_semi_sync_slave_enabled=1
        rpl_semi_sync_master_wait_point=AFTER_SYNC
        rpl_semi_sync_master_timeout=3600000
        END
    spew( $manager->path('/etc/masterha/app.cnf'),
        <<~"END" . join( q{}, map { "[server$_]\nhostname=db$_\n" } 1 .. 3 ), '600' );
        [server default]
        user=mha
        password=$password
        repl_user=repl
        repl_password=$password
        manager_workdir=/var/log/masterha/app
        ping_interval=1
        master_vip=${\VIP}/24
        event_script=cat >>/root/events
        END
    $_->boot              for @hosts, $manager;
    $_->wait_until_booted for @hosts, $manager;

    my ( $db1, @replicas ) = @hosts;
    $_->sql('RESET MASTER') for @hosts;
    $db1->sql(
        ( map { "CREATE USER $_ IDENTIFIED BY '$password'" } qw(mha repl app) ),
        'GRANT ALL ON *.* TO mha WITH GRANT OPTION',
        'GRANT REPLICATION SLAVE ON *.* TO repl',
        'CREATE DATABASE app',
        'CREATE TABLE app.ledger (id VARCHAR(40) PRIMARY KEY)',
        'GRANT INSERT ON app.* TO app',
    );
    $_->sql(
        'SET GLOBAL read_only=1',
        "CHANGE MASTER TO master_host='db1', master_user='repl', master_password='$password', master_use_gtid=slave_pos",
        'START SLAVE'
    ) for @replicas;
    wait_for 'the replicas', sub {
        all { %{ $_->row(q{SHOW TABLES FROM app}) } } @replicas;
    };
    $db1->sql('SET GLOBAL rpl_semi_sync_master_enabled=1')->must( 'ip address add ' . VIP . '/24 dev eth0' );
    return;
}

# A client on that host, which no cut keeps away. It commits whenever it may, and notes what was acknowledged.
sub start_writer ($host) {
    my $pid = fork // die "Cannot fork: $!";
    return $writer_of{ $host->name } = $pid if $pid;
    local $SIG{PIPE} = 'IGNORE';
    my $session;
    for my $count ( 1 .. 50_000 ) {
        my $id = $host->name . "-$$-$count";
        $session = $host->connect('app') if !$session || !$session->ping;
        if ( $session && $session->do("INSERT INTO app.ledger VALUES ('$id')") && open my $ledger, '>>', $LEDGER ) {
            syswrite $ledger, "$id\n";
            close $ledger or last;
        }
        Time::HiRes::sleep(0.02);
    }
    return POSIX::_exit(0);
}

sub boot_again ($host) {
    kill KILL => $writer_of{ $host->name };
    return start_writer( $host->boot );
}

sub acknowledged ()          { return slurp($LEDGER) =~ /(.+)\n/g }
sub journal ( $host, $unit ) { return $host->run("journalctl --no-pager -o short-precise -u $unit")->{output} }

sub events () {
    return join ' ', map { decode_json($_)->{event} } slurp( $manager->path('/root/events') ) =~ /(.+)\n/g;
}

sub status () {
    return eval { decode_json( $manager->run( 'masterha_ctl status --format=json ' . CONF )->{output} ) } // {};
}

sub is_writable ($host) {
    return ( $host->row('SELECT @@read_only AS is_on')->{is_on} // 1 ) == 0;
}

sub follows ( $replica, $master ) {
    my $status = $replica->row('SHOW SLAVE STATUS');
    return
        join( ' ', map { $_ // q{} } @$status{qw(Master_Server_Id Slave_IO_Running Slave_SQL_Running)} ) eq
        $master->number . ' Yes Yes';
}

# The master, once the others follow it and the manager could fail over but for these.
sub whole ( $obstacles = q{} ) {
    my $is_whole = sub () {
        Time::HiRes::sleep(0.2);
        my ( $master, @others ) = grep { is_writable($_) } @hosts;
        return if !$master || @others || grep { $_ != $master && !follows( $_, $master ) } @hosts;
        my $status = status();
        return if ( $status->{status} // q{} ) ne 'PING_OK' || @{ $status->{alarms} } || @{ $status->{handicaps} };
        return join( ' ', map { $_->{code} } @{ $status->{obstacles} } ) =~ /\A(?:$obstacles)?\z/ && $master;
    };
    return wait_for 'a whole cluster', $is_whole, 45;
}

sub wait_for_writes_on ( $what, $is_wanted ) {
    my $count = () = acknowledged();
    my $found = sub () {
        my @all = acknowledged();
        first { $is_wanted->(/\A(\w+)/) } @all[ $count .. $#all ];
    };
    return wait_for( "a write on $what", $found, 45 ) =~ s/-.*//r;
}

# Does something to the master, and checks the cluster once it is whole again.
sub case ( $name, $fault ) {
    return if $name !~ ( $ENV{MASTERHA_TEST_CASE} || '.' );
    return subtest $name => sub {
        my ( $old, $count ) = ( whole(), scalar( () = acknowledged() ) );
        $fault->($old);
        my $master = whole();
        wait_for_writes_on( 'the master', sub ($name) { $name eq $master->name } );

        my @ids = acknowledged();
        my @turns;
        $_ eq ( $turns[-1] // q{} ) or push @turns, $_ for map { /\A(\w+)/ } @ids[ $count .. $#ids ];
        like "@turns", qr/\A(?:${\ $old->name } )?${\ $master->name }\z/, 'there was one writer at a time';
        for my $host (@hosts) {
            my $has_all = sub () {
                my %has = map { $_ => 1 } @{ $host->connect->selectcol_arrayref('SELECT id FROM app.ledger') };
                return all { $has{$_} || $is_forgiven{$_} } @ids;
            };
            ok eventually( $has_all, 10 ), $host->name . ' has every acknowledged write';
        }
        is join( ' ', map { $_->name } grep { $_->must('ip -o address') =~ /\Q${\VIP}/ } @hosts ), $master->name,
            'the master alone has the virtual IP';
        is $master->row(q{SHOW STATUS LIKE 'Rpl_semi_sync_master_status'})->{Value}, 'ON', 'and semi-sync';
        is join( ' ', map { $_->property( mariadb => 'ActiveState' ) } @hosts ), 'active active active',
            'the units are well';
    };
}

sub replaced ($old) {
    return wait_for_writes_on( 'a new master', sub ($name) { $name ne $old->name } );
}

sub history () {
    return decode_json( $manager->must( 'masterha_ctl history --limit=100 --format=json ' . CONF ) )->{moves};
}

sub ack () { return $manager->must( 'masterha_ctl ack ' . CONF ) }

sub cases () {
    for my $round ( 1 .. 3 ) {
        case "crash $round of the ring" => sub ($old) {
            my $restarts = $old->property( mariadb => 'NRestarts' );
            $old->must('kill -KILL $(systemctl show --value --property=MainPID mariadb)');
            replaced($old);
            like history()->[0]{reason}, qr/its process is gone/, 'the crash is proved, though systemd holds the port';
            wait_for 'systemd to restart it', sub { $old->property( mariadb => 'NRestarts' ) > $restarts };
            my $started_at = now();
            isnt whole( $round == 3 ? 'recent_failover' : q{} )->name, $old->name, 'it is a replica again';
            note sprintf 'whole %.1f s after its start', now() - $started_at;
            ack() if $round == 3;
        };
    }
    case 'systemctl restart mariadb' => sub ($old) {
        $old->must('systemctl restart mariadb');
        whole('recent_failover') && ack();
    };
    case 'a loss of power' => sub ($old) {
        $old->lose_power;
        replaced($old);
        boot_again($old);

        # A commit that nobody has acknowledged can be in its binlog alone. Only a rebuild brings it back then.
        my $has_diverged = sub () {
            grep { $_->{text} =~ /has diverged.*\n\s*1 extra transaction/ } @{ status()->{alarms} };
        };
        my $master = first { $_ != $old && is_writable($_) } @hosts;
        wait_for 'the rejoin', sub () { $has_diverged->() || follows( $old, $master ) }, 45;
        $manager->must( 'masterha_rejoin --rebuild --interactive=0 --host=' . $old->name . ' ' . CONF )
            if $has_diverged->();
        whole('recent_failover') && ack();
    };
    case 'a reboot' => sub ($old) {
        $old->run('systemctl poweroff');
        $old->wait_until_off;
        replaced($old);
        boot_again($old);
        whole('recent_failover') && ack();
    };

    # Without semi-sync only the lease keeps it from acknowledging. What it took until then is lost, so it is rebuilt.
    case 'a cut, systemctl restart behind it, and a rebuild' => sub ($old) {
        my $pid = $old->property( mariadb => 'MainPID' );
        $old->sql('SET GLOBAL rpl_semi_sync_master_enabled=0');
        my $count = () = acknowledged();
        $old->unplug;
        my $new = replaced($old);
        my @ids = acknowledged();
        $is_forgiven{$_} = 1 for grep { index( $_, $old->name ) == 0 } @ids[ max( 0, $count - 10 ) .. $#ids ];
        like $old->must("cat /proc/$pid/status"), qr/^State:\s+[Tt]/m, 'the lease has stopped it';
        $old->must('systemctl restart mariadb');
        ok !is_writable($old), 'it starts read-only';
        is_deeply [ grep { index( $_, $old->name ) == 0 && !$is_forgiven{$_} } splice @{ [ acknowledged() ] }, $count ],
            [],
            "systemd's SIGCONT has let it acknowledge nothing";
        $old->plug;
        wait_for 'the alarm', sub {
            grep { $_->{kind} eq 'not_rejoined' } @{ status()->{alarms} };
        };

        my $run = $manager->run( 'masterha_rejoin --rebuild --interactive=0 --host=' . $old->name . ' ' . CONF );
        is $run->{exit}, 0, 'it is rebuilt' or diag $run->{output};
        like $run->{output}, qr/systemctl stop mariadb.socket mariadb.service/, 'through its units';
        $_->sql('SET GLOBAL rpl_semi_sync_master_enabled=1') for grep { $_->name eq $new } @hosts;
        ack();
    };
    case "the manager's unit" => sub ($master) {
        my $pid = $manager->property( UNIT, 'MainPID' );
        $manager->must( 'systemctl reload ' . UNIT );
        ok eventually( sub { journal( $manager, UNIT ) =~ /Got signal USR1/ }, 10 ), 'reload';
        $manager->must("kill -KILL $pid");
        ok eventually( sub { $manager->property( UNIT, 'MainPID' ) !~ /\A(?:0|$pid)\z/ }, 20 ),
            'a manager that is killed is restarted';
        whole();
        $manager->must( 'systemctl stop ' . UNIT );
        is $manager->property( UNIT, 'Result' ), 'success', 'stop';
        ok eventually( sub { $master->run('pgrep -f "^masterha_node leas[e]"')->{exit} }, 10 ), 'which ends the lease';
        $manager->must(
            'mkdir /etc/masterha/conf.d; cp -p /etc/masterha/app.cnf /etc/masterha/conf.d; systemctl start masterha-manager'
        );
        whole();
        $master->must('kill -KILL $(systemctl show --value --property=MainPID mariadb)');
        replaced($master);
        $manager->must('systemctl restart masterha-manager');
        is $manager->property( 'masterha-manager', 'NRestarts' ), 0,
            'the unit for many clusters fails over, and restarts';
    };
    case 'the purge of relay logs' => sub ($master) {
        for my $host (@hosts) {
            spew( $host->path('/etc/masterha/purge.cnf'),
                "[client]\nuser=mha\npassword=${\ Test::Booted->PASSWORD }\n" );
            is $host->run('systemctl start masterha-purge-relay-logs')->{exit}, 0, 'on ' . $host->name
                or diag journal( $host, 'masterha-purge-relay-logs' );
        }
    };
    return;
}

my $is_done = eval {
    set_up();
    my $check = $manager->run( 'masterha_check_repl ' . CONF );
    is $check->{exit}, 0, 'masterha_check_repl' or diag $check->{output};
    $manager->must( 'systemctl enable --now ' . UNIT );
    start_writer($_) for @hosts;
    cases();
    note events();
    my $failovers = grep { $_->{operation} eq 'failover' && $_->{result} eq 'completed' } @{ history() };
    is scalar( () = events() =~ /failover_completed/g ), $failovers,
        "event_script has heard of each of the $failovers failovers";
    unlike journal( $manager, q{'masterha*'} ), qr/ at \S+ line \d+/, 'no Perl warning or error';
    1;
};
ok $is_done, 'it runs to its end' or diag $@;
if ( !Test::More->builder->is_passing && $manager ) {
    diag journal( $manager, q{'masterha*'} ), $manager->run( 'masterha_ctl status ' . CONF )->{output};
    diag $_->name, ":\n", journal( $_, 'mariadb -n 300' ) for @hosts;
}
kill KILL => values %writer_of;
done_testing;
