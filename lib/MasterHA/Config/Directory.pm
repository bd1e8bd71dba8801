package MasterHA::Config::Directory;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(configs_in);

# The paths of the clusters' configs in a directory: every APP.cnf but the defaults that they share.
sub configs_in ( $directory, $global_conf ) {
    opendir my $listing, $directory
        or
        fail( "Cannot list $directory: $!. --conf_dir names the directory with the APP.cnf files.", kind => 'config' );
    my @names  = sort grep { /\A[^.].*[.]cnf\z/s && $_ ne 'masterha_default.cnf' } readdir $listing;
    my $global = defined $global_conf && _identity($global_conf);
    return grep { !-d && !( $global && _identity($_) eq $global ) } map { $directory =~ s{/*\z}{/}r . $_ } @names;
}

sub _identity ($path) {
    return join ':', ( stat $path )[ 0, 1 ];
}

1;
