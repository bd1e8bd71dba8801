#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib t/lib);
use Test::Cluster;
use Test::More;

use MasterHA::Hook::Call qw(escape_like_mha);
use MHA::DBHelper;

my $PASSWORD = q{a$b c\d'e};

sub helper_for {
    my ( $server, $user, $password, $raise_error ) = @_;
    my $helper = MHA::DBHelper->new;
    return $helper->connect( $server->ip, $server->port, $user, $password, $raise_error ) && $helper;
}

sub check_settings {
    my ( $helper, $server ) = @_;
    is_deeply [ $helper->enable_read_only,  $helper->is_read_only, 0 + $server->is_writable ], [ 0, 1, 0 ], 'read-only';
    is_deeply [ $helper->disable_read_only, $helper->is_read_only, 0 + $server->is_writable ], [ 0, 0, 1 ], 'writable';
    is_deeply [
        $helper->get_server_id,
        $helper->is_binlog_enabled,
        $helper->show_variable('port'),
        $helper->get_version
        ],
        [ $server->value('SELECT @@server_id'), 1, $server->port, $server->value('SELECT VERSION()') ], 'variables';
    is_deeply [ map { $helper->$_ } qw(flush_tables_nolog flush_tables_with_read_lock unlock_tables) ], [ 0, 0, 0 ],
        'locks';

    my @position = $server->binlog_position->@{qw(file position)};
    $helper->disable_log_bin_local;
    $helper->execute_ddl('CREATE TABLE app.hook (n INT)');
    is_deeply [
        $helper->execute( 'INSERT INTO app.hook VALUES (?), (?)', [ 1, 2 ] ),
        $helper->execute('DELETE FROM app.hook WHERE n = 9')
        ],
        [ 1, 0 ], 'execute';
    is_deeply [ map { $helper->execute_update( 'UPDATE app.hook SET n = n + ?', $_, [5] )->{Status} } 2, 3 ],
        [ 2, -1 ], 'execute_update';
    is $helper->enable_log_bin_local, 0, 'enable_log_bin_local';
    is_deeply [ ( $helper->show_master_status )[ 0, 1 ] ], \@position, 'none of which reached the binary log';
    return;
}

sub check_replication {
    my ( $helper, $master ) = @_;
    my $threads = sub {
        join ' ', map { $_ eq 'No' ? 0 : 1 } $helper->check_slave_status->@{qw(Slave_IO_Running Slave_SQL_Running)};
    };
    my %status = $helper->check_slave_status;
    is_deeply [ @status{qw(Status Master_Port Master_Log_File)} ],
        [ 0, $master->port, $master->binlog_position->{file} ],
        'check_slave_status has the old names';
    for (
        [ stop_io_thread   => '0 1' ],
        [ start_io_thread  => '1 1' ],
        [ stop_sql_thread  => '1 0' ],
        [ start_sql_thread => '1 1' ],
        [ stop_slave       => '0 0' ],
        [ start_slave      => '1 1' ],
        )
    {
        my ( $method, $expected ) = @$_;
        is $helper->$method . ' ' . $threads->(), "0 $expected", $method;
    }
    like $helper->reset_slave, qr/running|stop/i, 'an error is returned as text';
    $helper->stop_slave;
    is $helper->reset_slave, 0, 'reset_slave';
    return;
}

sub check_accounts {
    my ( $helper, $server ) = @_;
    $server->sql( q{CREATE USER 'web'@'%' IDENTIFIED BY ?}, $PASSWORD );
    ok !helper_for( $server, 'web', 'wrong' ), 'a wrong password gives undef';
    like eval { helper_for( $server, 'web', 'wrong', 1 ) } // $@, qr/Access denied/, 'or dies';

    # A refused login stays in the list for a moment after its error.
    wait_for 'the refused logins to end', sub {
        !grep { $_->{User} eq 'web' } $server->rows('SHOW PROCESSLIST');
    };

    local $ENV{MASTERHA_NEW_MASTER_PASSWORD} = $PASSWORD;
    my $web = helper_for( $server, 'web', escape_like_mha($PASSWORD) );
    ok $web, 'the escaped password of a hook logs in';

    my @threads = grep { $_->{User} eq 'web' } $helper->get_threads( 0, 0 );
    is_deeply [ map { $_->{Id} } @threads ], [ $web->{connection_id} ], 'get_threads';
    my $others = sub {
        grep { $_->{User} =~ /\A(?:web|mha|repl)\z/ } @_;
    };
    ok wait_for( 'an idle session', sub { !$others->( $helper->get_running_threads(0) ) } ),
        'idle, own and dump threads are not running';
    $web->{dbh}->do( 'DO SLEEP(60)', { async => 1 } );
    ok wait_for( 'the statement', sub { $others->( $helper->get_running_update_threads(0) ) } ), 'a statement is';
    is $helper->kill_threads( @threads, { Id => 999_999 } ), 0, 'kill_threads forgives a thread that has gone';
    ok wait_for( 'the kill', sub { !$others->( $helper->get_threads( 0, 0 ) ) } ), 'and ends the other';
    $web->{dbh}->mysql_async_result;

    is $helper->block_user_regexp( '^(web|mha)$', '.' ), 0, 'block_user_regexp';
    ok !helper_for( $server, 'web', $PASSWORD ), 'locks the account';
    is $helper->release_user_regexp( '^web$', '.' ), 0, 'release_user_regexp';
    is $helper->rename_user( 'web', 'web2' ),        0, 'rename_user';
    ok helper_for( $server, 'web2', $PASSWORD ), 'and it logs in again';
    return;
}

for my $combination (one_per_flavor) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2 );
        my ( $master, $replica ) = $cluster->servers;
        my $helper = helper_for( $master, 'mha', $cluster->password('mha'), 1 );
        is $helper->check_slave_status->{Status}, 1, 'a master is no replica';
        check_settings( $helper, $master );
        check_replication( helper_for( $replica, 'mha', $cluster->password('mha') ), $master );
        check_accounts( $helper, $master );
        $helper->disconnect;
        ok helper_for( $master, 'mha', $cluster->password('mha') ), q{the hook's own account was not locked};
    };
}

done_testing;
