package MasterHA::Config::Directory;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(configs_in installed_configs);

# Where the packaged units look.
use constant PLACES => qw(/etc/masterha /etc/masterha/conf.d);

# The paths of the clusters' configs in a directory: every APP.cnf but the defaults that they share.
sub configs_in ( $directory, $global_conf ) {
    opendir my $listing, $directory
        or
        fail( "Cannot list $directory: $!. --conf_dir names the directory with the APP.cnf files.", kind => 'config' );
    my @names  = sort grep { /\A[^.].*[.]cnf\z/s && $_ ne 'masterha_default.cnf' } readdir $listing;
    my $global = defined $global_conf && _identity($global_conf);
    return grep { !-d && !( $global && _identity($_) eq $global ) } map { $directory =~ s{/*\z}{/}r . $_ } @names;
}

# The clusters of this host. $chosen is MASTERHA_CONF: a directory to look in instead, or a config, which then comes first.
sub installed_configs ( $chosen, $global_conf ) {
    my @own = length $chosen ? $chosen : ();
    fail( "MASTERHA_CONF names $chosen: $!. Set it to a cluster's config, or to a directory of them.",
        kind => 'config' )
        if @own && !-e $chosen;
    my @places = @own && -d $chosen ? shift @own : PLACES;
    my %is_seen;
    my @paths = grep { !$is_seen{ _identity($_) }++ } @own,
        grep { _may_be_cluster($_) } map { configs_in( $_, $global_conf ) } grep { -d && ( -r || !@own ) } @places;
    return @paths if @paths;
    fail( 'There is no cluster in ' . join( ' or ', @places ) . '. Give --conf=FILE, or set MASTERHA_CONF.',
        kind => 'config' );
}

# Other files live there too, such as the login of purge_relay_logs. One that we cannot read is reported later.
sub _may_be_cluster ($path) {
    open my $file, '<', $path or return 1;
    read $file, my $text, 1 << 20;
    close $file or return 1;
    return $text =~ tr/\0//dr =~ /\[\s*server/i;    # UTF-16 too
}

sub _identity ($path) {
    return join ':', ( stat $path )[ 0, 1 ];
}

1;
