package MasterHA::Check::StoredLogin;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                  qw(all);
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(or_undef);

our @EXPORT_OK = qw(login_findings);

# A login that was given to MySQL's START REPLICA shows in the status like any other, and is gone once the IO thread
# stops. Could the replica then log in to each of those sources? All are of Decision::Replica.
sub login_findings ( $cluster, $replica, @sources ) {
    return if $replica->flavor ne 'mysql';
    return
        if all { defined $_->config->repl_password && length( $_->config->repl_user // $_->channel->user ) } @sources;
    my $accounts = $cluster->server( $replica->config )->accounts;
    my $user     = $replica->channel->user;
    my $stored   = length $user ? _stored_login( $cluster, $replica, $accounts ) // return : {};
    return if $stored->{has_user} && ( $stored->{has_password} || ( $accounts->has_password( $user, q{} ) // 1 ) );
    return finding(
        error => 'login_not_stored',
        $replica,
        'its channel has no stored '
            . ( $stored->{has_user} ? 'password' : 'login' )
            . ', and one that was given to START REPLICA ends with the IO thread, so it could not follow a new master',
        'Set repl_user and repl_password in the config',
        effect => 'degrades'
    );
}

# Undef where we may not look.
sub _stored_login ( $cluster, $replica, $accounts ) {
    my $place = $replica->channel->status->{Master_Info_File} // return undef;
    return $accounts->stored_login( $replica->channel->name ) if $place eq 'mysql.slave_master_info';
    return undef                                              if defined $cluster->ssh_problems->{ $replica->id };
    return or_undef { $cluster->host( $replica->config )->call( stored_login => { path => $place }, timeout => 5 ) };
}

1;
