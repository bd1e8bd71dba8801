package MasterHA::Host::NodeCode;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use File::Spec;

use MasterHA::Error qw(fail);
use MasterHA::Node;
use MasterHA::Node::PrivateDir qw(read_file);

our @EXPORT_OK = qw(node_code loader_command);

my $LIBRARY = File::Spec->rel2abs( $INC{'MasterHA/Node.pm'} =~ s{MasterHA/Node[.]pm\z}{}r );

# Runs on the host, where $c holds the modules by name. They take the place of any that are installed there.
# The last resort in @INC names the three core modules that RHEL leaves out of a minimal Perl.
my $STARTER = <<'PERL';
my %source = unpack '(N/a*)*', $c;
undef $c;
unshift @INC, sub {
    my $file = $_[1];
    my $text = $source{$file} // return;
    return \"#line 1 $file\n$text";
};
push @INC, sub {
    my $module = $_[1] =~ s/[.]pm\z//r =~ s{/}{::}gr;
    return if $module !~ /\A(?:Time::HiRes|Digest::MD5|Compress::Raw::Zlib)\z/;
    die "its Perl lacks $module. On RHEL: dnf install perl-Time-HiRes perl-Digest-MD5 perl-Compress-Raw-Zlib\n";
};
$0 = 'masterha_node';
require MasterHA::Node::Session;
exit MasterHA::Node::Session::serve();
PERL

# Read once, so that a package upgrade cannot change the node under a running manager.
sub node_code () {
    state $code = $STARTER . pack '(N/a*)*',
        map { ( $_, read_file("$LIBRARY/$_") // fail("Cannot read the node's code in $LIBRARY/$_: $!") ) }
        'MasterHA/Node.pm', _modules('MasterHA/Node');
    return $code;
}

# Reads exactly the code and leaves the rest of its input to the session. Between single quotes, sh, csh and fish
# agree on every character but the quote, the backslash, the exclamation mark and the newline, so it has none of those.
sub loader_command () {
    my ( $size, $starter_size ) = ( length node_code(), length $STARTER );
    return
          q{perl -e 'binmode STDIN; $c = q(); }
        . qq{sysread(STDIN, \$c, $size - length(\$c), length(\$c)) or exit 1 while length(\$c) < $size; }
        . qq{eval substr(\$c, 0, $starter_size, q()); die \$\@'};
}

sub _modules ($directory) {
    opendir my $listing, "$LIBRARY/$directory" or fail("Cannot list the node's code in $LIBRARY/$directory: $!");
    my @paths = map { "$directory/$_" } sort grep { !/\A[.]/ } readdir $listing;
    return map { -d "$LIBRARY/$_" ? _modules($_) : /[.]pm\z/ ? $_ : () } @paths;
}

1;
